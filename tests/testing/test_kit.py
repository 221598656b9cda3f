"""Stand-ins, scenarios in Python, and expectations."""

import inspect
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import acp_broker
from acp_broker.testing import Scenario, ScenarioError, Turn, steps
from acp_broker.testing.scenario import Flags
from acp_broker.testing.steps import expect, mcp, run, say, wait_for_steer, when, write
from acp_broker.testing.stub.vocabulary import AGENT_FLAGS, STEPS
from tests.support import ACP_BROKER, to_toml, wait_until

MCP_SERVER = Path(__file__).parents[1] / "real" / "mcp_server.py"


@pytest.fixture(autouse=True)
def in_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*arguments, **options):
    return subprocess.run([*ACP_BROKER, *arguments], capture_output=True, text=True, input="", **options)


def test_the_builders_are_the_table_of_steps():
    builders = {name: each for name, each in inspect.getmembers(steps, inspect.isfunction) if name[0] != "_"}
    del builders["TypedDict"]
    assert builders.keys() == STEPS.keys()
    for verb, builder in builders.items():
        parameters = inspect.signature(builder).parameters.values()
        options = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
        for each in parameters:
            options |= get_type_hints(get_args(each.annotation)[0]).keys() if each.kind is each.VAR_KEYWORD else set()
        values = ["x" for each in parameters if each.kind is each.POSITIONAL_ONLY]
        assert options == STEPS[verb][2].keys()
        assert builder(*values, **dict.fromkeys(options, 1)).keys() == {verb, *options}
    assert get_type_hints(Flags).keys() == AGENT_FLAGS.keys()


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ([say("a"), say("b", repaet=2)], r"stub 'claude': steps\[1\]: unknown key 'repaet'; did you mean 'repeat'"),
        ([Turn(expect("prompt"))], r"turns\[0\].steps\[0\]: needs one of contains"),
        ([when("steer", then=[])], "needs one of contains"),
        ([expect("prompt", matches="(")], "matches: not a regular expression"),
        (Scenario(stearing=True), "did you mean 'steering'"),
        ("absent.toml", "No such file"),
    ],
)
def test_a_wrong_scenario_is_refused_at_once(stub_agent, scenario, message):
    with pytest.raises(ScenarioError, match=message):
        stub_agent("claude", scenario)


def test_a_stand_in_takes_any_model_and_can_be_resumed(stub_agent, broker):
    stub = stub_agent("codex", [Turn(write(Path("a.txt")), say("{model} {effort}")), Turn(say("Two."))])
    first = broker.delegate("Write it", model="large", effort="high")
    assert (first.agent, first.summary, first.changes[0].path) == ("codex", "large high", "a.txt")
    assert broker.resume(first.id, "Go on").summary == "Two."
    assert ("Write it" in stub.prompts[0], "Go on" in stub.prompts[1]) == (True, True)
    assert [agent.name for agent in broker.agents()] == ["codex", "stub"]


@pytest.mark.anyio
async def test_async_and_a_later_stub_replaces_an_earlier(stub_agent, async_broker):
    async with async_broker as broker:
        for text in ("One.", "Two."):
            stub = stub_agent("worker", [say(text)])
            assert ((await broker.delegate("Go", agent="worker")).summary, len(stub.prompts)) == (text, 1)


def test_subprocesses_get_the_stand_in_even_with_only_path(stub_agent, tmp_path):
    stub_agent("claude", [say("Stubbed.")])
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    assert cli("run", "-a", "claude", "Go", env=bare).stdout == "Stubbed.\n"


def test_what_is_not_stubbed_is_refused(stub_agent, tmp_path):
    stub = stub_agent("claude", [say("Stubbed.")])
    costly = ["touch", str(tmp_path / "spent")]
    agents = {
        "mine": {"command": costly},
        "stub": {"command": costly},
        "claude": {"command": costly, "launcher": costly},
        "careful": {"extends": "claude", "context": "Take care"},
    }
    (tmp_path / "own.toml").write_text(f"agents = {to_toml(agents)}")
    for fields in ({"agent": "codex"}, {"reviewer": "gemini"}, {"fallback": ["codex"]}):
        with pytest.raises(acp_broker.Refused, match="is not stubbed"):
            acp_broker.delegate("Go", **fields)
    for arguments in (
        ["run", "--command", shlex.join(costly), "Go"],
        ["run", "--config", "own.toml", "-a", "mine", "Go"],
        ["run", "--config", "own.toml", "-a", "stub", "Go"],
        ["record", "run.jsonl", "--", *costly],
    ):
        assert "is not stubbed" in cli(*arguments).stderr
    assert cli("run", "--config", "own.toml", "-a", "careful", "Go").stdout == "Stubbed.\n"
    assert "Take care" in stub.prompts[0]
    assert cli("run", "--command", shlex.join(stub.command), "Go").stdout == "Stubbed.\n"
    assert not (tmp_path / "spent").exists()


@pytest.mark.parametrize(("steer", "summary"), [("Go left", "Left."), ("Go right", "Straight on.")])
def test_a_branch_on_the_steer(stub_agent, broker, steer, summary):
    branch = when("steer", matches=r"\bleft\b", then=[say("Left.")], otherwise=[say("Straight on.")])
    stub = stub_agent("claude", [wait_for_steer(), branch])
    handle = broker.spawn("Go")
    wait_until(lambda: stub.prompts)
    assert (handle.steer(steer), handle.wait().summary) == ("injected", summary)
    assert steer in stub.steers[0]
    assert [event.text for event in handle.events(["message"])] == [summary]


def test_a_failed_expectation_fails_the_run_and_shows_what_came(stub_agent, broker, broker_kit):
    met = expect("prompt", contains="Push", lacks="Pull")
    stub = stub_agent("claude", [met, run("git push", ask=True), expect("answer", equals="allow"), say("Pushed.")])
    fault = "expected that the answer equals 'allow', and got 'reject'"
    assert fault in broker.delegate("Push").error.message
    assert broker_kit.unmet() == [f"stub 'claude', steps[2]: {fault}"]
    assert stub.answers == [{"outcome": {"outcome": "selected", "optionId": "reject"}}]


def test_an_expectation_that_is_never_reached_is_unmet_unless_in_a_branch(stub_agent, broker, broker_kit):
    untaken = when("prompt", contains="Never", then=[expect("prompt", equals="x")])
    stub_agent("claude", [Turn(untaken, say("Hi")), Turn(expect("prompt", contains="More"))])
    broker.delegate("The only goal")
    (fault,) = broker_kit.unmet()
    assert "turns[1].steps[0]: expected that the prompt contains 'More', and never got that far" in fault
    assert "The only goal" in fault


def test_an_mcp_tool_is_called(lab):
    lab.configure(mcp_servers={"loud": {"command": [sys.executable, str(MCP_SERVER)]}})
    calls = [mcp("shout", input={"text": "hi"}, ask=True), mcp("shout", input={"text": "{output} you"})]
    absent = [say("{output}. "), mcp("shout", server="quiet"), say("{output}")]
    agent = lab.agent(*calls, *absent)
    ended = acp_broker.delegate("Go", agent=agent, mcp_servers=["loud"])
    assert (ended.summary, ended.denied) == ("The session has no stdio MCP server 'quiet'; it has loud", [])
    assert "HI YOU. " in lab.cli("logs", ended.id).stdout


def test_a_stubbed_orchestrator_delegates_to_a_stubbed_child(stub_agent, broker):
    stub_agent("claude", [mcp("delegate", input={"tasks": [{"goal": "Help", "agent": "codex"}]}), say("{output}")])
    stub_agent("codex", [expect("prompt", contains="Help"), say("Helped.")])
    assert "Helped." in broker.delegate("Lead", role="orchestrator").summary
