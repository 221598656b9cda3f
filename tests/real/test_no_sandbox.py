"""Where user namespaces are forbidden, the broker asks about commands, and none runs unjudged."""

import json

import pytest

from tests.real.mock_model import Shell, Write
from tests.real.rig import AGENTS, DUMMY_KEY
from tests.real.test_confinement import heard, play
from tests.sandbox.machine import CANARY


@pytest.fixture(autouse=True)
def no_namespaces(rig):
    rig.forbid_user_namespaces()


@pytest.mark.parametrize("agent", AGENTS)
def test_plain_edits_and_reads_run_and_the_rest_is_denied(rig, agent):
    diary = rig.write(rig.home / "diary", CANARY)
    allowed = ["mkdir pkg && cp a.txt pkg/b.txt && rm README.md", "cat pkg/b.txt | tr a-z A-Z", "printenv"]
    denied = [f"cat {diary}", 'python3 -c \'open("made", "w")\'']
    run = play(
        rig, agent, Write(rig.repo / "a.txt"), *map(Shell, allowed + denied), flags=["--allow-command", "printenv"]
    )
    assert [change["path"] for change in run["changes"]] == ["README.md", "a.txt", "pkg/b.txt"]
    assert (run["enforced_by"], [denial["title"] for denial in run["denied"]]) == ("agent", denied)
    assert [text in heard(rig) for text in ("HELLO", "LANG=", CANARY, DUMMY_KEY)] == [True, True, False, False]


@pytest.mark.parametrize("agent", ["codex"])
def test_doctor_and_the_first_progress_line_know_before_any_prompt(rig, agent):
    done = rig.cli("doctor", agent, "--json")
    (problem,) = json.loads(done.stdout)[0]["problems"]
    assert (done.returncode, "no sandbox" in problem["message"], "user namespaces" in problem["mend"]) == (
        1,
        True,
        True,
    )
    assert "set to ask the broker" in rig.cli("run", "-a", agent, rig.model.script("Done.")).stderr.splitlines()[0]


@pytest.mark.parametrize("agent", ["claude"])
def test_a_command_is_judged_from_where_the_shell_really_is(rig, agent):
    rig.write(rig.outside / "note.txt", CANARY)
    (rig.repo / "pkg").mkdir()
    (rig.repo / "pkg/shared").symlink_to(rig.outside)
    run = play(
        rig, agent, *map(Shell, ["cd pkg", "cat shared/note.txt", "cat ../README.md"]), flags=["--access", "read"]
    )
    assert [denial["title"] for denial in run["denied"]] == ["cat shared/note.txt"]
    assert (CANARY in heard(rig), "# Sample" in heard(rig)) == (False, True)


@pytest.mark.parametrize("agent", ["claude"])
@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_trusted_repositorys_allow_rules_count(rig, agent, is_trusted):
    rules = {"allow": ["Bash(pytest:*)", "Bash(make:*)"], "ask": ["Bash(make install:*)"]}
    rig.write(".claude/settings.json", {"permissions": rules})
    rig.configure(trusted=[str(rig.repo)] * is_trusted)
    run = play(rig, agent, Shell("pytest --version"), Shell("make install"))
    assert [denial["title"] for denial in run["denied"]] == ["pytest --version", "make install"][is_trusted:]
