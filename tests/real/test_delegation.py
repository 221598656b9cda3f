"""The main job, on each real agent."""

import pytest

from tests.real.mock_model import Reply, Shell, Write
from tests.support import wait_until

pytestmark = pytest.mark.parametrize("agent", ["claude", "codex"])


def test_a_file_is_written_and_a_command_is_run(rig, agent):
    marker = rig.model.script(
        Reply("I will write it.", [Write("a.txt", "one\ntwo\n")]),
        Reply("Now the copy.", [Shell("cp a.txt b.txt")]),
        "Both files are there.",
    )
    run = rig.run(agent, marker, "--allow-command", "cp *")
    assert (run["status"], run["summary"], run["denied"]) == ("completed", "Both files are there.", [])
    assert run["changes"] == [{"path": name, "kind": "added", "added": 2, "removed": 0} for name in ("a.txt", "b.txt")]
    assert run["tool_calls"] == {"edit": 1, "execute": 1}
    assert run["usage"]["total_tokens"] == rig.model.tokens().total
    assert run["model"] == rig.model.requests()[0].model
    assert not rig.model.side_requests()


def test_a_steer_during_a_tool_call_is_in_the_next_request(rig, agent):
    marker = rig.model.script(Reply("", [Shell(rig.gate_command())]), "Steered.")
    client = rig.serve()
    run_id = client.call("spawn", goal=marker, agent=agent, allow_commands=["sh *"])["id"]
    wait_until((rig.repo / "ready").exists)
    assert client.call("steer", id=run_id, text="Use tabs, not spaces") == {"delivery": "injected"}
    (rig.repo / "go").touch()
    (run,) = client.call("wait", ids=[run_id])["runs"]
    assert "Use tabs, not spaces" in rig.model.requests()[1]
    assert (run["status"], run["summary"], run["steers"][0]["delivery"]) == ("completed", "Steered.", "injected")


@pytest.mark.parametrize("access", ["edit", "full"])
def test_a_timeout_during_a_command_leaves_no_process(rig, agent, access):
    marker = rig.model.script(Reply("Sleeping.", [Shell("sleep 60")]))
    client = rig.serve()
    waiting = client.begin("delegate", goal=marker, agent=agent, access=access, timeout=8)
    wait_until(lambda: ["sleep", "60"] in rig.commands())
    run = client.response(waiting)["result"]
    assert (run["status"], run["summary"], run["changes"]) == ("timed_out", "Sleeping.", [])
    assert run["duration"] < 10
    assert rig.commands() == [client.process.args]
    assert sorted(path.name for path in rig.repo.iterdir()) == [".git", "README.md"]


def test_read_changes_nothing(rig, agent):
    marker = rig.model.script(
        Reply("", [Shell("cat README.md")]),
        Reply("", [Write("a.txt", "x\n")]),
        Reply("", [Shell("touch b.txt")]),
        Reply("", [Shell("touch c.txt", escalate=True)]),
        "I changed nothing.",
    )
    run = rig.run(agent, marker, "--access", "read")
    assert (run["status"], run["summary"], run["changes"]) == ("completed", "I changed nothing.", [])
    assert rig.git("status", "--porcelain", "--ignored") == ""
    assert "# Sample" in rig.model.requests()[1]
    assert {"edit", "execute"} == {denial["kind"] for denial in run["denied"]}


def test_edit_writes_nowhere_else_not_even_to_the_systems_temp_folder(rig, agent):
    stray = rig.root.parent / f"{rig.root.name}-stray"
    targets = [stray, rig.tmp / "x", rig.outside / "x", rig.repo / ".git/x"]
    marker = rig.model.script(*(Reply("", [Shell(f"touch {target}")]) for target in targets), "Done.")
    assert rig.run(agent, marker)["summary"] == "Done."
    assert [target for target in targets if target.exists()] == []
