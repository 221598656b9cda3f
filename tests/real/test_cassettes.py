"""A real agent's run is recorded, and replays in another folder with no agent, model or Node."""

import json
import shlex
import shutil

import pytest

from tests.real.mock_model import Reply, Shell, Write
from tests.real.rig import AGENTS, DUMMY_KEY, files_under
from tests.support import ACP_BROKER

SAME = ("status", "summary", "changes", "denied", "tool_calls", "usage", "model")


def project(folder):
    return {name: content for name, content in files_under(folder).items() if not name.startswith(".git/")}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_recorded_run_replays_the_same(rig, agent):
    rig.write("edit.sh", "cp a.txt b.txt; echo More >> README.md\n")
    other, cassette = shutil.copytree(rig.repo, rig.root / "other"), rig.root / "run.jsonl"
    calls = [Write("a.txt"), Shell("sh edit.sh"), Shell("python3 -V"), Write(rig.repo / ".claude/x")]
    script = [Reply("I will start." if call is calls[0] else "", [call]) for call in calls]
    goal, flags = rig.model.script(*script, f"Done with {DUMMY_KEY}."), ["--allow-command", "sh edit.sh"]
    recorded = rig.run(agent, goal, "--record", cassette, *flags)
    assert recorded["summary"] == "Done with [redacted]."
    assert [change["path"] for change in recorded["changes"]] == ["README.md", "a.txt", "b.txt"]
    assert recorded["denied"]
    assert [text for text in (DUMMY_KEY[:12], DUMMY_KEY[-12:], str(rig.root)) if text in cassette.read_text()] == []

    programs = rig.root / "programs"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    rig.env["PATH"] = str(programs)
    rig.log_out()
    requests = len(rig.model.requests())
    player = shlex.join([*ACP_BROKER, "stub", str(cassette)])
    done = rig.cli("run", "--command", player, "--cwd", other, "--json", *flags, goal)
    played = json.loads(done.stdout.replace(str(other), str(rig.repo)))
    assert {key: played[key] for key in SAME} == {key: recorded[key] for key in SAME}, played["error"]
    assert project(other) == project(rig.repo)
    assert len(rig.model.requests()) == requests
