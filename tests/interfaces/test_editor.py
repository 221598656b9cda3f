"""`acp-broker acp` as a relay: what passes through, and how it ends."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from acp_broker import Refused
from tests.interop.editor import ECHO, Editor
from tests.support import is_alive, wait_until

COMMANDS = ["delegate", "steer", "queue", "runs", "cancel-run", "undo"]
LOGIN_AGENT = """
import json, os, sys
if sys.argv[1:]:
    print(sys.argv[1:], os.environ["OWN"])
    sys.exit(7)
methods = [{"id": "t", "name": "T", "type": "terminal", "args": ["--config", "-a"]}, {"id": "k", "name": "K"}]
for line in sys.stdin:
    print(json.dumps({"id": json.loads(line)["id"], "result": {"authMethods": methods}}), flush=True)
"""


FORKING_AGENT = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    update = {"sessionUpdate": "available_commands_update", "availableCommands": [{"name": "own"}]}
    print(json.dumps({"method": "session/update", "params": {"sessionId": "fork", "update": update}}))
    print(json.dumps({"id": request["id"], "result": {"sessionId": "fork", "got": request["params"]}}), flush=True)
    if request["method"] == "session/fork":
        sys.exit(4)
"""


def command_names(editor):
    lists = editor.updates("available_commands_update")
    return [command["name"] for command in lists[-1]["availableCommands"]] if lists else []


def test_everything_passes_both_ways(lab, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "the-users-own")
    odd = {"jsonrpc": "2.0", "method": "_x/note", "params": {"text": "session/update", "n": 10**30}}
    own = [{"name": name, "description": "Its own"} for name in ("compact", "steer")]
    steps = [
        {"banner": "Welcome"},
        {"raw": json.dumps(odd) + "\n"},
        {"update": {"sessionUpdate": "available_commands_update", "availableCommands": own}},
        {"plan": ["One"]},
        {"terminal_title": "Busy"},
        {"request": "fs/read_text_file", "params": {"path": "/a"}},
        {"split_characters": "é🌍 {answer} {mode} {env.MY_API_KEY}"},
        {"write": "../outside", "text": "x", "ask": True},
    ]
    lead = lab.agent(turns=[{"steps": steps}, ECHO], modes=["ask", "code"])
    editor = Editor(lab, lead, offers={"fs": {"readTextFile": True}})
    wait_until(lambda: command_names(editor) == COMMANDS)
    editor.call("session/set_mode", sessionId=editor.session, modeId="code")
    assert editor.error("_x/unknown")["code"] == -32601
    prompt = editor.prompt("Go")
    editor.post(id=editor.request("fs/read_text_file")["id"], result={"content": "text"})
    # As Hermes does for a notification.
    editor.post(id=None, error={"code": -32601, "message": "Not supported"})
    editor.post(method="$/cancel_request", params={"requestId": "gone"})
    editor.choose(editor.request("session/request_permission"), "allow")
    assert editor.stop_reason(prompt) == "end_turn"

    assert editor.said == 'é🌍 {"content": "text"} code the-users-own'
    assert ("agent", odd) in editor.wire
    assert editor.updates("plan")
    assert (lab.root / "outside").exists()
    assert command_names(editor) == ["compact", *COMMANDS]
    sent = [frame for side, frame in editor.wire if side == "client" and "error" not in frame]
    received = lab.received(lead)
    assert received[1]["params"]["mcpServers"].pop()["name"] == "acp-broker"
    assert received == sent
    assert [editor.ask(text) for text in ("?", "/steer left", "/compact")] == ["?", "/steer left", "/compact"]
    editor.process.stdin.write(b"{nonsense\n")
    editor.process.stdin.close()
    assert editor.response(None)["error"]["code"] == -32700
    assert editor.process.wait() == 0


def test_each_session_has_its_own_ceiling_and_can_be_loaded_again(lab):
    lab.configure(defaults={"allow_commands": ["pytest *"]})
    lead, child = lab.agent({"say": "Hi"}, history=str(lab.folder("history"))), lab.agent({"say": "Done"})
    editor = Editor(lab, lead)
    editor.open(other := lab.folder("other"))
    editor.ask("Go")
    for refused in ({"cwd": str(lab.workspace)}, {"access": "full"}, {"allow_commands": ["rm *"]}):
        with pytest.raises(Refused):
            editor.spawn(child, **refused)
    run = editor.as_lead("spawn", goal="Go", agent=child, allow_commands=["pytest -q"])
    assert run["workspace"]["path"] == str(other)
    assert editor.updates("tool_call") == []

    again = Editor(lab, lead, "--access", "full", opens=False)
    again.call("initialize", **again.hello)
    again.session, own = editor.session, {"name": "db", "command": "db", "args": [], "env": []}
    assert again.error("session/load", sessionId="unknown", cwd=str(other), mcpServers=[])["code"] == -32002
    again.call("session/load", sessionId=again.session, cwd=str(lab.workspace), mcpServers=[own])
    assert again.said == "Hi"
    loads = [frame["params"] for frame in lab.received(lead) if frame.get("method") == "session/load"]
    assert [server["name"] for server in loads[-1]["mcpServers"]] == ["db", "acp-broker"]
    again.until(again.spawn(child, access="full"), "completed")


def test_a_fork_gets_the_tools_and_a_lead_that_dies_idle_is_reported_at_the_next_request(lab):
    (lab.root / "agent.py").write_text(FORKING_AGENT)
    editor = Editor(lab, lab.profile("own", command=[sys.executable, str(lab.root / "agent.py")]), opens=False)
    assert editor.call("initialize", protocolVersion=2)["got"] == {"protocolVersion": 1}
    fork = editor.call("session/fork", sessionId="first", cwd=str(lab.workspace))
    assert [server["name"] for server in fork["got"]["mcpServers"]] == ["acp-broker"]
    editor.session = "fork"
    wait_until(lambda: command_names(editor) == ["own", *COMMANDS])
    assert "exited with code 4" in editor.response(editor.prompt("Go"))["error"]["message"]
    assert editor.process.wait() == 1


def test_a_login_in_a_terminal_reaches_the_lead(lab):
    (lab.root / "agent.py").write_text(LOGIN_AGENT)
    lead = lab.profile("own", command=[sys.executable, str(lab.root / "agent.py")], env={"OWN": "set"})
    editor = Editor(lab, lead, opens=False)
    terminal, other = editor.call("initialize", **editor.hello)["authMethods"]
    assert other == {"id": "k", "name": "K"}
    login = lab.cli("--acp", "--stdio", "-a", lead, *terminal["args"])
    assert (login.returncode, login.stdout) == (7, "['--config', '-a'] set\n")


def test_an_agent_that_cannot_lead_is_named(lab):
    refusal = lab.cli("acp", "-a", "aider")
    assert (refusal.returncode, "does not speak ACP" in refusal.stderr) == (2, True)
    editor = Editor(lab, lab.profile("gone", command=["no-such-program"]), opens=False)
    assert "'no-such-program' is missing" in editor.error("initialize", **editor.hello)["message"]
    assert editor.process.wait() == 1


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (
            {"crash": 3, "stderr": "Out of luck", "hold_stdout": True},
            "exited with code 3. Its last output: Out of luck",
        ),
        ({"huge_line": 200_000}, "max_frame_bytes"),
    ],
)
def test_when_the_lead_dies_open_requests_get_the_cause(lab, step, cause):
    lab.configure(limits={"max_frame_bytes": 100_000})
    child = lab.agent({"hang": True})
    editor = Editor(lab, lab.agent({"say": "So far"}, step, {"hang": True}))
    run_id = editor.spawn(child)
    assert cause in editor.response(editor.prompt("Go"))["error"]["message"]
    assert (editor.process.wait(), editor.said) == (1, "So far")
    assert lab.cli_json("status", run_id)["status"] == "interrupted"


def test_a_lead_waits_for_an_editor_that_does_not_read(lab):
    lead = lab.agent({"touch": "began"}, {"say": "x" * 1000, "repeat": 20_000}, {"touch": "ended"})
    process = lab.start("acp", "-a", lead)

    def call(method, **params):
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        )
        process.stdin.flush()

    call("session/new", cwd=str(lab.workspace), mcpServers=[])
    call("session/prompt", sessionId=json.loads(process.stdout.readline())["result"]["sessionId"], prompt=[])
    wait_until((lab.workspace / "began").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.4)
    assert not (lab.workspace / "ended").exists()
    chunks = 0
    while b"stopReason" not in (line := process.stdout.readline()):
        chunks += b"x" * 1000 in line
    assert chunks == 20_000


@pytest.mark.parametrize("ending", ["input ends", signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left(lab, ending):
    def stubborn(name):
        steps = [{"leave_child": "double_fork"}, {"touch": name}, {"hang": True}]
        return lab.agent(*steps, ignore_cancel=True, ignore_eof=True, ignore_sigterm=True)

    child = stubborn("child")
    editor = Editor(lab, stubborn("lead"))
    editor.prompt("Go")
    run_id = editor.spawn(child)
    wait_until(lambda: (lab.workspace / "lead").exists() and (lab.workspace / "child").exists())
    tree = [editor.process.pid, *(each.pid for each in psutil.Process(editor.process.pid).children(recursive=True))]
    assert len(tree) >= 7
    editor.process.stdin.close() if ending == "input ends" else editor.process.send_signal(ending)
    wait_until(lambda: not any(map(is_alive, tree)), patience=5)
    assert lab.cli_json("status", run_id)["status"] == "interrupted"
    assert list((lab.root / "cache").glob("*/private/*")) == []
