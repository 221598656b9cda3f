"""A small orchestrator: Claude does the work, hears the news on the way, and Codex takes over after a crash."""

from pathlib import Path

from acp_broker import Broker, Run


async def fix(goal: str, folder: Path, *, news: str | None = None, timeout: float = 600) -> Run:
    async with Broker() as broker:
        handle = await broker.spawn(goal, agent="claude", cwd=folder, timeout=timeout)
        async for _ in handle.events(["plan"]):
            if news:
                await handle.steer(news)
                break
        run = await handle.wait()
        if run.error and run.error.kind == "crash":
            return await broker.resume(run.id, agent="codex")
        return run
