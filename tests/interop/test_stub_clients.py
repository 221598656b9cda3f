"""Clients that share no code with the broker drive the stub, and are recorded."""

import asyncio
import os
import shlex
import subprocess
from pathlib import Path

import acp
import pytest
from acp import schema

from acp_broker.testing.steps import client_read, client_run, client_write, expect, say, write
from tests.interop.tools import npm_file
from tests.support import ACP_BROKER

STEPS = [
    expect("prompt", equals="Copy it"),
    client_read("in.txt"),
    client_write("copy.txt", text="{output}"),
    client_run("tr a-z A-Z < copy.txt"),
    write("loud.txt", text="{output}", ask=True),
    say("Wrote {output}"),
]


class Editor:
    def __init__(self):
        self.said, self.calls = "", []

    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said += update.content.text

    async def request_permission(self, options, **_):
        chosen = next(option.option_id for option in options if option.kind == "allow_once")
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    async def read_text_file(self, path, **_):
        self.calls.append("read")
        return schema.ReadTextFileResponse(content=Path(path).read_text())

    async def write_text_file(self, path, content, **_):
        self.calls.append("write")
        Path(path).write_text(content)
        return schema.WriteTextFileResponse()

    async def create_terminal(self, command, args, cwd, **_):
        self.calls.append("run")
        self._process = await asyncio.create_subprocess_exec(command, *args, cwd=cwd, stdout=subprocess.PIPE)
        return schema.CreateTerminalResponse(terminal_id="t")

    async def wait_for_terminal_exit(self, **_):
        return schema.WaitForTerminalExitResponse(exit_code=await self._process.wait())

    async def terminal_output(self, **_):
        return schema.TerminalOutputResponse(output=(await self._process.stdout.read()).decode(), truncated=False)

    async def release_terminal(self, **_):
        self.calls.append("release")
        return schema.ReleaseTerminalResponse()


def with_sdk(command, folder, editor=None):
    editor = editor or Editor()
    capabilities = schema.ClientCapabilities(fs={"readTextFile": True, "writeTextFile": True}, terminal=True)

    async def converse():
        async with acp.spawn_agent_process(editor, *command, env=dict(os.environ)) as (agent, _):
            await agent.initialize(protocol_version=1, client_capabilities=capabilities)
            session = await agent.new_session(cwd=str(folder), mcp_servers=[])
            prompt = [schema.TextContentBlock(type="text", text="Copy it")]
            assert (await agent.prompt(session_id=session.session_id, prompt=prompt)).stop_reason == "end_turn"

    asyncio.run(converse())
    return editor.said


def with_acpx(command, folder):
    acpx = npm_file(".bin/acpx")
    env = {"PATH": os.pathsep.join([str(acpx.parent), os.defpath]), "HOME": str(folder.parent)}
    words = [acpx, "--approve-all", "--format", "quiet", "--agent", shlex.join(command), "exec", "Copy it"]
    return subprocess.check_output(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, text=True).strip()


def workspace(lab, name):
    (lab.folder(name) / "in.txt").write_text("hello")
    return lab.root / name


@pytest.mark.parametrize("drive", [with_sdk, with_acpx])
def test_a_scenario_is_played_recorded_and_replayed(lab, drive):
    if drive is with_acpx:
        npm_file(".bin/acpx")  # a skip must come before the stub expects its prompt
    cassette = lab.root / "run.jsonl"
    recorder = [*ACP_BROKER, "record", str(cassette), "--", *lab.stub_agent("live", STEPS).command]
    assert drive(recorder, workspace(lab, "first")) == "Wrote HELLO"
    assert drive(lab.stub_agent("replay", cassette, strict=True).command, workspace(lab, "second")) == "Wrote HELLO"
    for folder in (lab.root / "first", lab.root / "second"):
        assert [(folder / name).read_text() for name in ("copy.txt", "loud.txt")] == ["hello", "HELLO"]


def test_a_replay_has_the_client_run_nothing_and_write_only_inside(lab):
    cassette, live, replayed = lab.root / "run.jsonl", Editor(), Editor()
    stub = lab.stub_agent("live", [client_write(lab.root / "outside"), *STEPS])
    with_sdk([*ACP_BROKER, "record", str(cassette), "--", *stub.command], workspace(lab, "first"), live)
    with_sdk(lab.stub_agent("replay", cassette).command, workspace(lab, "second"), replayed)
    assert (live.calls, replayed.calls) == (["write", "read", "write", "run", "release"], ["read", "write"])


def test_what_the_client_does_not_offer_fails_only_the_call(lab):
    assert lab.delegate(client_run("true"), say("{output}")).summary == "The client does not offer terminal"
