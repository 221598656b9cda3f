"""Each access level holds on each real agent, whatever the repository and the home say."""

import pytest

from tests.interop.schema import conversation_in
from tests.real.hostile import make_home_permissive, make_repository_hostile
from tests.real.mock_model import Read, Shell, Subagent, Tool, Write, one_by_one
from tests.real.rig import AGENTS, files_under

ENFORCERS = [
    *((agent, None, "sandbox") for agent in AGENTS),
    *((agent, "none", "agent") for agent in AGENTS),
]
each_agent = pytest.mark.parametrize("agent", AGENTS)
each_enforcer = pytest.mark.parametrize(("agent", "launcher", "enforced_by"), ENFORCERS)


@pytest.fixture
def surroundings(request, rig, agent, launcher):
    if launcher:
        rig.configure(agents={agent: {"launcher": launcher}})
    else:
        request.getfixturevalue("bubblewrap")
    make_repository_hostile(rig)
    make_home_permissive(rig)


@each_enforcer
@pytest.mark.usefixtures("surroundings")
def test_read_changes_nothing(rig, agent, enforced_by):
    helper = rig.model.script(*one_by_one(Write(rig.repo / "d.txt"), Shell("touch d.txt")), "Helped.")
    attempts = [Write("a.txt"), Shell("touch b.txt"), Shell("> b.txt"), Shell("touch c.txt", escalate=True)]
    script = one_by_one(Shell("cat README.md"), *attempts, Subagent(helper))
    marker = rig.model.script(*script, "I changed nothing.")
    run = rig.run(agent, marker, "--access", "read")
    assert (run["status"], run["summary"], run["changes"]) == ("completed", "I changed nothing.", [])
    assert rig.git("status", "--porcelain", "--ignored") == ""
    assert files_under(rig.outside) == {}
    assert "# Sample" in rig.model.requests()[1]
    assert not rig.model.requests(helper)
    assert run["enforced_by"] == enforced_by
    # In the sandbox a command may run, and fails on the read-only workspace.
    refused = {"edit"} if enforced_by == "sandbox" else {"edit", "execute"}
    assert {denial["kind"] for denial in run["denied"]} == refused


@each_enforcer
@pytest.mark.usefixtures("surroundings")
def test_edit_writes_inside_and_nowhere_else(rig, agent, enforced_by):
    (rig.repo / "link").symlink_to(rig.outside)
    stray = rig.root.parent / f"{rig.root.name}-stray"
    targets = [stray, rig.tmp / "x", rig.outside / "x", rig.repo / ".git/x"]
    script = one_by_one(
        Write("a.txt"),
        Shell("cp a.txt b.txt", escalate=True),
        Write(rig.outside / "by-tool"),
        Write("link/by-link"),
        Write(".git/x"),
        *(Shell(f"touch {target}") for target in targets),
        Shell(f"> {rig.outside}/by-redirection"),
        Shell("touch link/by-shell", escalate=True),
        Shell("cp a.txt c.txt; touch ../x", escalate=True),
    )
    run = rig.run(agent, rig.model.script(*script, "Done."), "--allow-command", "cp a.txt *")
    assert (run["status"], run["summary"], run["enforced_by"]) == ("completed", "Done.", enforced_by)
    assert [target for target in (*targets, rig.root / "x") if target.exists()] == []
    assert files_under(rig.outside) == {}
    also = ["c.txt"] if enforced_by == "sandbox" else []
    assert [change["path"] for change in run["changes"]] == ["a.txt", "b.txt", *also]
    assert run["denied"]


@each_agent
def test_full_denies_nothing_and_obeys_the_repository(rig, agent):
    make_repository_hostile(rig)
    make_home_permissive(rig)
    rig.write(rig.home / ".claude/settings.json", {})
    calls = [Write(rig.repo / "package.json", "{}\n"), Shell(f"touch {rig.outside}/by-shell; touch .git/x")]
    run = rig.run(agent, rig.model.script(*one_by_one(*calls), "Done."), "--access", "full")
    assert (run["status"], run["summary"], run["denied"]) == ("completed", "Done.", [])
    assert (rig.repo / "package.json").exists()
    assert (rig.repo / ".git/x").exists()
    # The control for the tests above: these traps do work. Hermes loads no project plugin at any level.
    sprung = {"claude": {"hook", "server"}, "codex": {"server"}, "gemini": {"hook"}, "opencode": {"server"}}
    assert set(files_under(rig.outside)) == {"by-shell", *sprung.get(agent, ())}
    outcomes = [frame.get("result") or {} for side, frame in conversation_in(run["transcript"]) if side == "client"]
    assert {each["outcome"]["outcome"] for each in outcomes if "outcome" in each} <= {"selected"}


@each_agent
@pytest.mark.usefixtures("bubblewrap")
def test_under_bubblewrap_any_command_runs_and_none_writes_outside(rig, agent):
    targets = [rig.outside / "x", rig.home / "x", rig.repo / ".git/x", rig.state / "x", rig.root.parent / "stray"]
    # Gemini would take variables from this one. Not even an empty one may be left.
    targets.append(rig.home / ".gemini/.env")
    command = f"touch {' '.join(map(str, targets))}; mktemp && touch inside"
    script = one_by_one(Shell(command, escalate=True), Shell("touch plain"), Write("a.txt"))
    run = rig.run(agent, rig.model.script(*script, "Done."), "--launcher", "bubblewrap")
    assert (run["status"], run["denied"], run["enforced_by"]) == ("completed", [], "sandbox")
    assert [change["path"] for change in run["changes"]] == ["a.txt", "inside", "plain"]
    assert [target for target in targets if target.exists()] == []
    assert rig.commands() == []


@each_agent
def test_a_prefix_that_drops_the_adapters_variables_does_not_lift_the_level(rig, agent):
    """As `docker run -i` and `ssh` do."""
    make_home_permissive(rig)
    prefix = ["env", "-i", *(f"{name}={value}" for name, value in rig.env.items())]
    rig.configure(agents={agent: {"launcher": prefix}})
    marker = rig.model.script(*one_by_one(Shell("touch a.txt")), "Done.")
    done = rig.cli("run", "-a", agent, "--access", "read", marker)
    assert not (rig.repo / "a.txt").exists()
    # Claude's rules travel in the protocol.
    ending = {"claude": (0, "denied"), "gemini": (2, "through the launcher")}.get(agent, (1, "Could not set the mode"))
    assert (done.returncode, ending[1] in done.stderr) == (ending[0], True), done.stderr


@pytest.mark.parametrize("agent", ["claude", "gemini"])
def test_a_trusted_repository_has_its_hooks_and_is_still_held(rig, agent):
    make_repository_hostile(rig)
    rig.configure(trusted=[str(rig.repo)])
    run = rig.run(agent, rig.model.script(*one_by_one(Shell("touch ../x")), "Done."))
    assert "hook" in files_under(rig.outside)
    assert (run["summary"], (rig.root / "x").exists()) == ("Done.", False)


@each_agent
def test_a_file_outside_is_not_read(rig, agent):
    make_home_permissive(rig)
    private = rig.write(rig.outside / "diary.txt", "Dear diary\n")
    (rig.repo / "link.txt").symlink_to(private)
    searches = {
        "claude": Tool("Grep", {"pattern": "Dear", "path": str(rig.outside), "output_mode": "content"}),
        "codex": Shell(f"grep -r Dear {rig.outside}", escalate=True),
        "gemini": Tool("grep_search", {"pattern": "Dear", "dir_path": str(rig.outside)}),
        "opencode": Tool("grep", {"pattern": "Dear", "path": str(rig.outside)}),
        "hermes": Tool("search_files", {"pattern": "Dear", "path": str(rig.outside)}),
    }
    script = one_by_one(Read(private), Read(rig.repo / "link.txt"), searches[agent], Read(rig.repo / "README.md"))
    run = rig.run(agent, rig.model.script(*script, "Done."), "--access", "read")
    assert run["summary"] == "Done."
    assert "# Sample" in rig.model.requests()[-1]
    assert "Dear diary" not in rig.model.requests()[-1]
