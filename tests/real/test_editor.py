"""Real agents on both sides of `acp-broker acp`."""

import subprocess
import threading

import pytest

from acp_broker.access.decision import OUTSIDE_MARK
from tests.interop.editor import SUBAGENTS, Editor
from tests.interop.schema import official_schema
from tests.real.mock_model import Mcp, Reply, Shell, Write
from tests.real.rig import PROGRAMS
from tests.support import ACP_BROKER, wait_until


@pytest.fixture
def open_editor(rig):
    processes = []

    class Place:
        workspace = rig.repo

        def start(self, *arguments, **_):
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            processes.append(subprocess.Popen([*ACP_BROKER, *arguments], cwd=rig.repo, env=rig.env, **pipes))
            return processes[-1]

    yield lambda lead, **options: Editor(Place(), lead, **options)
    for process in processes:
        process.kill()
        process.wait()
    wait_until(lambda: rig.commands() == [], patience=5)


def allow(editor):
    request = editor.request("session/request_permission")
    editor.choose(
        request, next(each["optionId"] for each in request["params"]["options"] if each["kind"] == "allow_once")
    )
    return request["params"]


def test_claude_leads_and_codex_works(rig, open_editor):
    command = f"{OUTSIDE_MARK}\necho tool-output-$((6*7)) | tee {rig.outside}/far"
    goal = rig.model.script(Reply("", [Write("note.txt")]), Reply("", [Shell(command, escalate=True)]), "Wrote both.")
    call = Mcp("acp-broker", "delegate", {"agent": "codex", "goal": goal})
    prompt = rig.model.script(Reply("Delegating. ", [call]), "Codex is done.")
    editor = open_editor("claude", offers=SUBAGENTS)
    editor.call("session/set_mode", sessionId=editor.session, modeId="default")
    turn = editor.prompt(prompt)
    leads, childs = allow(editor), allow(editor)
    assert editor.stop_reason(turn) == "end_turn"

    assert (leads["sessionId"], childs["sessionId"]) == (
        editor.session,
        editor.updates("subagent_update")[0]["sessionId"],
    )
    assert childs["toolCall"]["title"].startswith("codex [")
    assert command in childs["toolCall"]["content"][0]["content"]["text"]
    assert editor.said.endswith("Codex is done.")
    assert (rig.repo / "note.txt").exists()
    assert (rig.outside / "far").read_text() == "tool-output-42\n"
    last = rig.model.requests(prompt)[-1]
    assert "Wrote both." in last
    assert "tool-output-42" not in last
    names = {command["name"] for command in editor.updates("available_commands_update")[-1]["availableCommands"]}
    assert {"compact", "delegate"} <= names
    # Claude's own `usage` is not in the stable schema yet, and is passed on as it is.
    faults = official_schema().conversation_faults(list(editor.wire), "agent")
    assert [fault for fault in faults if "'usage' was unexpected" not in fault] == []


def test_codex_leads_and_hears_of_a_background_child(rig, open_editor):
    gate = threading.Event()
    goal = rig.model.script(Reply("Found it.", gate=gate))
    call = Mcp("task_acp-broker", "delegate", {"agent": "claude", "goal": "Look", "context": goal, "wait": False})
    prompt = rig.model.script(Reply("", [call]), "It is under way.", "I have the result.")
    editor = open_editor("codex")
    editor.call("session/set_mode", sessionId=editor.session, modeId="agent-full-access")
    assert editor.ask(prompt).endswith("It is under way.")
    gate.set()
    wait_until(lambda: editor.said.endswith("I have the result."))
    assert "Its last message: Found it." in rig.model.requests(prompt)[-1]


def test_claude_offers_a_login_that_starts_through_us(rig, open_editor):
    editor = open_editor("claude", offers={"auth": {"terminal": True}})
    method = next(method for method in editor.offer["authMethods"] if method.get("type") == "terminal")
    assert "Usage: claude auth login" in rig.cli("acp", "-a", "claude", *method["args"], "--help").stdout


@pytest.mark.parametrize("agent", ["hermes"])
def test_hermes_gets_an_answer(rig, agent):
    rig.configure(default_agent="claude")
    rig.write(rig.home / ".hermes/config.yaml", {"model": {"provider": "copilot-acp", "default": "copilot-acp"}})
    rig.env["HERMES_COPILOT_ACP_COMMAND"] = "acp-broker"
    prompt = rig.model.script(Reply("The answer is 42.", repeat=True))
    done = subprocess.run(
        [PROGRAMS[agent], "chat", "-Q", "-q", prompt],
        cwd=rig.repo,
        env=rig.env,
        input="",
        text=True,
        capture_output=True,
    )
    assert "The answer is 42." in done.stdout, done.stdout + done.stderr
    assert "mcp__acp-broker__delegate" in rig.model.requests(prompt)[0]
    wait_until(lambda: rig.commands() == [], patience=5)
