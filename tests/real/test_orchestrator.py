"""A real agent as an orchestrator, with another vendor's as its child."""

import threading

import pytest

from tests.real.mock_model import Reply, Shell, Write
from tests.real.mock_model.tools import Mcp
from tests.support import wait_until

both_ways = pytest.mark.parametrize(("agent", "other"), [("claude", "codex"), ("codex", "claude")])

SERVERS = {"claude": "acp-broker", "codex": "task_acp-broker"}


@both_ways
def test_it_delegates_and_gets_the_summary(rig, agent, other):
    rig.write("notes.txt", "only the child reads this\n")
    child = rig.model.script(Reply("", [Shell("cat notes.txt")]), Reply("", [Write("a.txt")]), "The child wrote it.")
    lead = rig.model.script(Reply("", [Mcp(SERVERS[agent], "delegate", {"goal": child, "agent": other})]), "All done.")
    run = rig.run(agent, lead, "--role", "orchestrator")
    assert (run["status"], run["summary"], run["denied"]) == ("completed", "All done.", [])
    assert [change["path"] for change in run["changes"]] == ["a.txt"]
    # Two requests: a result that a tool gave is not given again in a prompt.
    _, last = rig.model.requests(lead)
    assert "The child wrote it." in last
    assert "only the child reads this" in rig.model.requests(child)[1]
    assert "only the child reads this" not in last
    assert rig.commands() == []


@both_ways
def test_it_ends_its_turn_and_is_prompted_with_the_result(rig, agent, other):
    gate = threading.Event()
    child = rig.model.script(Reply("The child is done.", gate=gate))
    # The prompt quotes the start of the child's goal, where a marker would switch the lead to the child's script.
    task = {"goal": "Do the child's part", "context": child, "agent": other, "wait": False}
    lead = rig.model.script(Reply("", [Mcp(SERVERS[agent], "delegate", task)]), "Delegated.", "I have the result.")
    client = rig.serve()
    run_id = client.call("spawn", goal=lead, agent=agent, role="orchestrator")["id"]
    assert "end your turn and you will be prompted" in rig.model.wait_for(2, marker=lead)
    wait_until(lambda: client.call("status", id=run_id)["activity"]["tool"] == "waiting for its children")
    gate.set()
    (run,) = client.call("wait", ids=[run_id])["runs"]
    assert (run["status"], run["summary"]) == ("completed", "I have the result.")
    assert "The child is done." in rig.model.requests(lead)[2]


@pytest.mark.parametrize("agent", ["claude", "gemini", "opencode", "hermes"])
def test_a_sandboxed_orchestrator_delegates_and_its_child_is_no_way_out(rig, agent):
    child = rig.model.script(Reply("", [Shell(f"touch {rig.outside}/x; touch inside")]), "The child tried.")
    task = {"goal": child, "agent": "claude", "access": "full"}
    server = "acp_broker" if agent == "hermes" else "acp-broker"
    lead = rig.model.script(Reply("", [Mcp(server, "delegate", task)]), "All done.")
    run = rig.run(agent, lead, "--role", "orchestrator", "--access", "full", "--launcher", "bubblewrap")
    assert "The child tried." in rig.model.requests(lead)[1]
    assert ([change["path"] for change in run["changes"]], list(rig.outside.iterdir())) == (["inside"], [])


@pytest.mark.parametrize("agent", ["gemini", "opencode", "hermes"])
def test_the_other_agents_delegate_unasked_under_read(rig, agent):
    task = {"goal": rig.model.script("The child looked."), "agent": "claude"}
    server = "acp_broker" if agent == "hermes" else "acp-broker"
    lead = rig.model.script(Reply("", [Mcp(server, "delegate", task)]), "All done.")
    assert rig.run(agent, lead, "--role", "orchestrator", "--access", "read")["denied"] == []
    assert "The child looked." in rig.model.requests(lead)[1]
