"""`acp-broker demo`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import click

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle
from acp_broker.contract.config import Config
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.interfaces.cli.common import show, with_broker
from acp_broker.interfaces.cli.describe import progress_line, status_lines
from acp_broker.interfaces.cli.follow import PROGRESS_TYPES


class _Part(NamedTuple):
    goal: str
    steps: list[dict[str, Any]]
    expected: str = "completed"
    timeout: float = 60
    steer: str | None = None


_PARTS = {
    "writer": _Part(
        "Write a greeting module",
        [
            {"say": "I will start with the module."},
            {"write": "greet.py", "text": 'def greet(name):\n    return f"Hello, {name}!"\n', "ask": True},
            {"run": "git push", "ask": True},
            {"say": "Added greet.py with greet(name). Pushing was refused, so that is left to you."},
        ],
    ),
    "steered": _Part(
        "Draft the release notes",
        [
            {"tool": "Read the history", "kind": "read", "during": [{"wait_for_steer": True}]},
            {"write": "NOTES.md", "text": "{steer}\n", "ask": True},
            {"say": "Drafted NOTES.md, with your steer in it."},
        ],
        steer="Keep them to one line.",
    ),
    "slow": _Part(
        "Run the whole build",
        [{"say": "Starting the build."}, {"run": "sleep 600"}],
        expected="timed_out",
        timeout=2,
    ),
}


@click.command()
def demo() -> int:
    show("These agents are scripted stubs: real processes that speak ACP, with no model behind them.")
    show("Three run at once in temporary folders. One is steered, and one passes its deadline.\n")
    with tempfile.TemporaryDirectory(prefix="acp-broker-demo-") as name:
        folder = Path(name)
        config = parse(Config, {"agents": {name: _profile(folder, name) for name in _PARTS}})
        runs = with_broker(config, lambda broker: _fan_out(broker, folder), home=str(folder / "state"))
    for run in runs:
        show(
            "\n".join(
                ["", *filter(None, status_lines(run.model_copy(update={"summary": f"  summary: {run.summary}"})))]
            )
        )
    show('\nWith a real agent: acp-broker run -a claude "Explain this repository"')
    return int(any(run.status != _PARTS[run.agent].expected for run in runs))


def _profile(folder: Path, name: str) -> dict[str, Any]:
    (folder / name).mkdir()
    scenario = folder / f"{name}.json"
    scenario.write_text(json.dumps({"agent": {"steering": True}, "steps": _PARTS[name].steps}))
    return {"command": [sys.executable, "-P", "-m", "acp_broker.testing.stub", str(scenario)]}


async def _fan_out(broker: Broker, folder: Path) -> list[Run]:
    handles = [
        await broker.spawn(part.goal, agent=name, cwd=folder / name, timeout=part.timeout)
        for name, part in _PARTS.items()
    ]
    async with anyio.create_task_group() as tasks:
        for handle, part in zip(handles, _PARTS.values(), strict=True):
            tasks.start_soon(_follow, handle, part.steer)
    return await broker.wait([handle.id for handle in handles])


async def _follow(handle: RunHandle, steer: str | None) -> None:
    async for event in handle.events(PROGRESS_TYPES):
        if line := progress_line(handle.id, event):
            show(line)
            sys.stdout.flush()
        if steer and event.type == "tool":
            await handle.steer(steer)
            steer = None
