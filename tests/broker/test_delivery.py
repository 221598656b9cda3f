"""Commits, branches and `undo`."""

import subprocess

import pytest

import acp_broker
from acp_broker import Broker, InvalidInput, Refused
from tests.runs.test_worktrees import LINES, editing, leftovers, replace
from tests.runs.workspace.test_copies import contents


def sh(script):
    subprocess.run(["sh", "-ec", script], check=True)


@pytest.fixture
def dirty(lab):
    lab.repository(**{"a.txt": LINES, "b.txt": "b\n", "staged": "1\n", ".gitignore": ".env\n"})
    lab.git("branch", "-M", "main")
    sh(f"{replace(28, 'mine')}; echo notes > notes; echo 2 > staged; git add staged; echo A=1 > .env")
    return lab


def run_of(lab, command, *more, **fields):
    return acp_broker.delegate(**editing(lab, command, *more, **fields))


def patch_of(lab, *revisions):
    lines = lab.git("diff", "-U0", *revisions).splitlines()
    return [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]


TWO_COMMITS = f"{replace(2, 'agent')}; git add -A; git commit -qm First; echo c > c; git add -A; git commit -qm Second"


def test_the_runs_branch_has_its_work_alone(dirty):
    run = run_of(dirty, replace(2, "agent"), {"write": ".env", "text": "A=2\n"}, workspace="worktree")
    assert patch_of(dirty, "main", run.workspace.branch) == ["-line 2", "+agent"]
    assert [change.path for change in run.changes] == [".env", "a.txt"]
    dirty.cli("apply", run.id)
    assert (dirty.workspace / ".env").read_text() == "A=2\n"


def test_a_branch_for_a_pull_request(dirty, monkeypatch):
    run = run_of(dirty, f"{TWO_COMMITS}; rm b.txt", workspace="worktree", goal="Mend the thing\n\nIt is broken.")
    before = contents(dirty.workspace), dirty.git("status", "-sb")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "The User")
    assert "on the branch fix" in dirty.cli("apply", run.id, "--branch", "fix").stdout
    assert dirty.git("log", "--format=%an: %B", "main..fix").split("\n\nThe User: ") == [
        "The User: Mend the thing\n\nIt is broken.\n\nDone.",
        "Second",
        "First\n\n",
    ]
    assert patch_of(dirty, "main", "fix~2") == ["-line 2", "+agent"]
    assert patch_of(dirty, "fix~2", "fix") == ["-b", "+c"]
    assert ((contents(dirty.workspace), dirty.git("status", "-sb")), leftovers(dirty)) == (before, [])
    assert "unmerged" not in dirty.cli("ps").stdout
    assert "already exists" in dirty.cli("apply", run.id, "--branch", "fix").stderr


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(("flags", "subjects"), [([], ["Second", "First"]), (["-m", "All of it"], ["All of it"])])
def test_a_commit_leaves_the_users_work_uncommitted(dirty, is_merged, flags, subjects):
    run, before, start = run_of(dirty, TWO_COMMITS, workspace="worktree"), dirty.git("status", "-s"), "main@{1}"
    if is_merged:
        dirty.cli("apply", run.id)
    assert (
        dirty.cli_json("apply", run.id, "--commit", *flags)["workspace"]["commit"]
        == dirty.git("rev-parse", "@").strip()
    )
    assert dirty.git("log", "--format=%s", f"{start}..").splitlines() == subjects
    assert (patch_of(dirty, start, "HEAD"), patch_of(dirty)) == (["-line 2", "+agent", "+c"], ["-line 28", "+mine"])
    assert dirty.git("status", "-s") == before


def test_a_run_in_place_can_be_committed(dirty):
    dirty.cli("apply", run_of(dirty, replace(2, "agent")).id, "--commit")
    assert (patch_of(dirty, "HEAD~", "HEAD"), patch_of(dirty)) == (["-line 2", "+agent"], ["-line 28", "+mine"])


@pytest.mark.parametrize("how", [["--commit"], ["--branch", "fix"]])
def test_work_that_builds_on_uncommitted_work_waits_until_that_is_committed(dirty, how):
    run, before = (
        run_of(dirty, "echo more >> notes; echo more >> b.txt", workspace="worktree"),
        contents(dirty.workspace),
    )
    assert "notes build on uncommitted work" in dirty.cli("apply", run.id, *how).stderr
    assert contents(dirty.workspace) == before
    sh("git add notes; git commit -qm notes notes")
    commit = dirty.cli_json("apply", run.id, *how)["workspace"]["commit"]
    assert patch_of(dirty, f"{commit}~", commit) == ["+more", "+more"]


def test_a_run_starts_from_a_ref(dirty):
    sh("git branch old; echo newer > b.txt; git commit -qm newer b.txt")
    run = run_of(dirty, "cat b.txt .env notes > seen; git status -s >> seen", base="old")
    assert (run.workspace.merged, dirty.git("rev-parse", f"{run.workspace.branch}~")) == (
        False,
        dirty.git("rev-parse", "old"),
    )
    assert dirty.git("show", f"{run.workspace.branch}:seen") == "b\nA=1\n?? seen\n"
    dirty.cli("apply", run.id)
    assert [(dirty.workspace / name).read_text() for name in ("b.txt", "notes")] == ["newer\n", "notes\n"]
    with pytest.raises(InvalidInput, match="no branch, tag or commit '--all'"):
        run_of(dirty, "true", base="--all")


def test_diff_stat_and_ps_show_what_is_not_merged(dirty):
    run = run_of(dirty, rf"{replace(2, 'agent')}; printf '\0' > binary", workspace="worktree")
    stat = " ".join(dirty.cli("diff", run.id, "--stat").stdout.split())
    assert stat.endswith("b/binary differ a.txt | 2 +- 1 file changed, 1 insertion(+), 1 deletion(-)")
    assert "completed, unmerged" in dirty.cli("ps").stdout


@pytest.mark.parametrize("workspace", ["in_place", "worktree"])
def test_undo_takes_back_a_run_and_keeps_later_edits(dirty, workspace):
    sh("head -c 5000000 /dev/urandom > large; git add large; git commit -qm large large; chmod 600 notes")
    sh("sleep 1; git status -s >/dev/null")
    expected = contents(dirty.workspace)
    command = f"{replace(2, 'agent')}; rm notes; chmod +x b.txt; echo >> large; mkdir d; ln -s ../a.txt d/link"
    run = run_of(dirty, command, workspace=workspace)
    dirty.cli("apply", run.id)
    sh(replace(15, "later"))
    done = contents(dirty.workspace)
    expected["a.txt"] = (expected["a.txt"][0].replace(b"line 15", b"later"), expected["a.txt"][1])
    for _ in range(2):
        assert (dirty.cli_json("undo", run.id)["workspace"]["undone"], contents(dirty.workspace)) == (True, expected)
    assert (dirty.cli_json("apply", run.id)["workspace"]["undone"], contents(dirty.workspace)) == (False, done)


def test_undo_is_all_or_nothing_and_works_outside_git(lab):
    sh("mkdir sub; echo one > sub/a")
    run = run_of(lab, "echo two > a; touch b", cwd="sub")
    sh("echo three > sub/a")
    refused = lab.cli("undo", run.id)
    assert (refused.returncode, "later edits to a" in refused.stderr, (lab.workspace / "sub/b").exists()) == (
        1,
        True,
        True,
    )
    sh("echo two > sub/a")
    assert lab.serve().call("undo", id=run.id)["workspace"]["undone"]
    assert [(path.name, path.read_text()) for path in (lab.workspace / "sub").iterdir()] == [("a", "one\n")]


def test_undo_puts_back_a_secret_that_is_not_stored(lab, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", secret := "dummy-7Hq2Lm9Xw4Rt")
    (lab.workspace / "settings").write_text(secret)
    run = run_of(lab, "rm settings")
    assert [file for file in lab.state.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()] == []
    with monkeypatch.context() as other:
        other.delenv("VENDOR_API_KEY")
        assert "not in this environment" in lab.cli("undo", run.id).stderr
    lab.cli("undo", run.id)
    assert (lab.workspace / "settings").read_text() == secret


def test_undo_refuses_what_it_cannot_bring_back(dirty):
    assert "never merged" in dirty.cli("undo", run_of(dirty, "touch c", workspace="worktree").id).stderr
    sh("head -c 5000000 /dev/zero > large")
    assert "content of large was not kept" in dirty.cli("undo", run_of(dirty, "echo >> large; touch c").id).stderr
    assert (dirty.workspace / "c").exists()


@pytest.mark.anyio
async def test_a_ceiling_binds_commits_and_undo(dirty):
    task = editing(dirty, "touch c")
    async with Broker(access="edit") as editor, Broker(access="read") as reader:
        run = await editor.delegate(**task)
        with pytest.raises(Refused, match="may not commit"):
            await editor.apply(run.id, commit=True)
        with pytest.raises(Refused, match="may not edit"):
            await reader.undo(run.id)
