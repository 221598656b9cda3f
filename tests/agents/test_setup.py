"""Models, files, MCP servers, profiles and launchers."""

import base64

import pytest

import acp_broker
from acp_broker import InvalidInput
from acp_broker.agents.adapter import built_in, built_in_names
from tests.support import STUB

CHOICES = {"models": ["small", "large"], "efforts": ["low", "high"]}


def test_model_and_effort_are_set_and_read_back(lab):
    run = acp_broker.delegate(
        "Go", agent=lab.agent({"say": "{model} {effort}"}, **CHOICES), model="large", effort="high"
    )
    assert (run.summary, run.model) == ("large high", "large")


@pytest.mark.parametrize(
    ("flags", "fields", "message"),
    [
        (CHOICES, {"model": "huge"}, "offers small, large"),
        (CHOICES, {"effort": "max"}, "offers low, high"),
        ({**CHOICES, "ignore_settings": ["model"]}, {"model": "large"}, "stayed on 'small'"),
        ({}, {"model": "large"}, "no such setting"),
    ],
)
def test_a_setting_that_does_not_hold_fails_before_the_first_prompt(lab, flags, fields, message):
    agent = lab.agent({"say": "Hi"}, **flags)
    run = acp_broker.delegate("Go", agent=agent, **fields)
    assert (run.status, lab.prompts(agent)) == ("failed", [])
    assert message in run.error.message


def test_a_mode_that_does_not_hold_fails_the_run(lab):
    modes = {"modes": ["auto", "default"], "ignore_settings": ["mode"]}
    run = acp_broker.delegate("Go", agent=lab.agent({"say": "Hi"}, profile={"extends": "claude"}, **modes))
    assert "Could not set the mode to 'default'" in run.error.message


def test_text_files_are_attached(lab):
    (lab.workspace / "notes.md").write_bytes("\ufeffsome é notes\r\n".encode())
    assert "notes.md\n\nsome é notes\n" in lab.delegate({"say": "{prompt}"}, files=["notes.md"]).summary


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("gone", None, "not a file"), ("a.bin", b"\xff\xfe", "neither UTF-8"), ("big", 21 << 20, "20 MiB")],
)
def test_files_that_cannot_be_attached(lab, name, content, message):
    if content:
        (lab.workspace / name).write_bytes(bytes(content))
    with pytest.raises(InvalidInput, match=message):
        lab.delegate({"say": "Hi"}, files=[name])


def test_images_are_attached(lab):
    (lab.workspace / "a.png").write_bytes(base64.b64decode("iVBORw0KGgo="))
    agent = lab.agent({"say": "Hi"})
    acp_broker.delegate("Go", agent=agent, files=["a.png"])
    (prompt,) = [frame["params"]["prompt"] for frame in lab.received(agent) if frame.get("method") == "session/prompt"]
    assert prompt[1] == {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}


def test_only_the_tasks_mcp_servers_are_given_and_allowed(lab):
    lab.configure(mcp_servers={"docs": {"command": ["sh", "-c", "x"], "env": {"A": "1"}}, "db": {"command": ["db"]}})
    calls = [{"tool": f"mcp__{server}__find", "ask": True} for server in ("docs", "db")]
    agent = lab.agent(*calls, {"say": "Done."})
    run = acp_broker.delegate("Go", agent=agent, mcp_servers=["docs"])
    ((server,),) = [
        frame["params"]["mcpServers"] for frame in lab.received(agent) if frame.get("method") == "session/new"
    ]
    assert (server["name"], server["args"], server["env"]) == ("docs", ["-c", "x"], [{"name": "A", "value": "1"}])
    assert [denial.title for denial in run.denied] == ["mcp__db__find"]
    with pytest.raises(InvalidInput, match="did you mean 'docs'"):
        acp_broker.delegate("Go", agent=agent, mcp_servers=["doc"])


def test_a_specialist_extends_another_agent(lab):
    base = lab.agent({"say": "{env.A}{env.B} {prompt}"}, profile={"env": {"A": "1", "B": "1"}, "timeout": 70})
    lab.profile("security", extends=base, access="read", context="Think like a thief", env={"B": "2"})
    run = acp_broker.delegate("Go", agent="security")
    assert (run.agent, run.summary[:3]) == ("security", "12 ")
    assert all(part in run.summary for part in ("Change nothing", "Think like a thief", "1m10s"))


@pytest.mark.parametrize(("parent", "message"), [("a", "circle: a -> b -> a"), ("codx", "did you mean 'codex'")])
def test_extends_must_lead_somewhere(lab, parent, message):
    lab.profile("a", extends="b")
    lab.profile("b", extends=parent)
    with pytest.raises(InvalidInput, match=message):
        acp_broker.delegate("Go", agent="stub")


def test_a_launcher_can_be_a_plain_prefix(lab):
    agent = lab.agent({"say": "{env.WHERE}"})
    assert lab.cli("run", "-a", agent, "--launcher", "env WHERE=inside", "Go").stdout == "inside\n"


def test_untested_agents_are_shown_as_such_and_never_the_default(lab, monkeypatch):
    programs = lab.folder("bin")
    for name in ("qwen", "codex"):
        (programs / name).symlink_to(STUB[0])
    monkeypatch.setenv("PATH", str(programs))
    agents = {agent["name"]: agent for agent in lab.cli_json("agents")}
    assert (agents["qwen"]["tested"], agents["qwen"]["installed"]) == (False, True)
    assert [name for name, agent in agents.items() if agent["default"]] == ["codex"]
    assert "installed, untested" in lab.cli("agents").stdout
    (programs / "codex").unlink()
    assert "acp-broker install claude" in lab.cli("run", "Go").stderr


@pytest.mark.parametrize("name", built_in_names())
def test_every_adapter_is_well_formed(name):
    assert built_in(name).command
