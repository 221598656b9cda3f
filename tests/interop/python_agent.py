"""An agent on the official Python SDK. It does what typescript_agent.mjs does: a word in the prompt picks the turn."""

import asyncio
from pathlib import Path

import acp
from acp import schema

SESSION = "python-session"
OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_once")
]


class Agent:
    def on_connect(self, client):
        self._client = client

    async def initialize(self, **_):
        capabilities = {"sessionCapabilities": {"close": {}, "title": {}}}
        return schema.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=capabilities)

    async def new_session(self, cwd, **_):
        self._cwd = Path(cwd)
        return schema.NewSessionResponse(session_id=SESSION)

    async def set_session_title(self, title, **_):
        return schema.SetSessionTitleResponse(title=title)

    async def close_session(self, **_):
        return schema.CloseSessionResponse()

    async def cancel(self, **_):
        self._cancelled.set()

    async def prompt(self, prompt, **_):
        self._cancelled = asyncio.Event()
        text = "".join(block.text for block in prompt)
        if "STEERED" in text:
            await self._say("Changed course.")
        elif "STALL" in text:
            await self._start("build", title="Build", kind="execute", status="in_progress")
            (self._cwd / "ready").touch()
            await self._cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled")
        elif "WORK" in text:
            await self._work()
        elif "PEEK" in text:
            await self._peek()
        else:
            await self._say("Héllo, ", "wörld 🌍")
        return schema.PromptResponse(stop_reason="end_turn")

    async def _work(self):
        await self._say("Starting.")
        await self._start("look", title="Look around", kind="search")
        await self._end("look", "completed")
        note = self._cwd / "note.txt"
        write = await self._ask("write", title="Write note.txt", kind="edit", locations=[{"path": str(note)}])
        if write == "allow_once":
            note.write_text("A note\n")
        await self._end("write", "completed")
        push = await self._ask("push", title="git push", kind="execute", raw_input={"command": "git push"})
        await self._end("push", "failed")
        await self._say(f"write: {write}, push: {push}")

    async def _peek(self):
        try:
            await self._client.read_text_file(session_id=SESSION, path=str(self._cwd / "note.txt"))
        except acp.RequestError as error:
            await self._say(f"error {error.code}")

    async def _ask(self, call, **fields):
        await self._start(call, **fields)
        tool_call = schema.ToolCallUpdate(tool_call_id=call, **fields)
        answer = await self._client.request_permission(session_id=SESSION, tool_call=tool_call, options=OPTIONS)
        return answer.outcome.option_id

    async def _say(self, *chunks):
        for chunk in chunks:
            content = schema.TextContentBlock(type="text", text=chunk)
            await self._update(schema.AgentMessageChunk(session_update="agent_message_chunk", content=content))

    async def _start(self, call, **fields):
        await self._update(schema.ToolCallStart(session_update="tool_call", tool_call_id=call, **fields))

    async def _end(self, call, status):
        await self._update(schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=call, status=status))

    async def _update(self, update):
        await self._client.session_update(session_id=SESSION, update=update)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
