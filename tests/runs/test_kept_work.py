"""Work that is not merged is deleted only by `--discard`, whoever holds it and whichever calls race."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest

import acp_broker
from acp_broker import Broker, Refused
from acp_broker.runs import landing
from tests.broker.test_nesting import door_of, lead
from tests.runs.test_worktrees import editing, leftovers
from tests.support import until, wait_until

pytestmark = pytest.mark.anyio

DONE = {"say": "Done."}


def remembering(lab, *turns):
    return lab.agent(turns=[{"steps": [*steps, DONE]} for steps in turns], history=str(lab.root / "history"))


def kept(lab, command):
    return acp_broker.delegate(**editing(lab, command, workspace="worktree"))


async def test_a_resume_during_apply_waits_and_loses_nothing(lab, monkeypatch):
    lab.repository()
    agent, merge = remembering(lab, [{"write": "one"}], [{"write": "two"}]), landing.merge

    def slow_merge(*arguments):
        (lab.root / "merging").touch()
        wait_until((lab.root / "go").exists)
        return merge(*arguments)

    monkeypatch.setattr(landing, "merge", slow_merge)
    async with Broker() as broker, anyio.create_task_group() as tasks:
        first = await broker.delegate("Go", agent=agent, workspace="worktree")
        tasks.start_soon(broker.apply, first.id)
        await until((lab.root / "merging").exists)
        second = await broker.resume(first.id, wait=False)
        await anyio.wait_all_tasks_blocked()
        (lab.root / "go").touch()
        await broker.wait([second.id])
        await broker.apply(second.id)
    assert (lab.git("status", "--short"), leftovers(lab)) == ("?? one\n?? two\n", [])


async def test_apply_and_prune_leave_a_resumed_run_alone(lab):
    lab.repository()
    agent = remembering(lab, [{"write": "one"}], [{"touch": str(lab.root / "ready")}, {"hang": True}])
    async with Broker() as broker:
        first = await broker.delegate("Go", agent=agent, workspace="worktree")
        await broker.resume(first.id, wait=False)
        await until((lab.root / "ready").exists)
        with pytest.raises(Refused, match="still working"):
            await broker.apply(first.id)
        assert (await broker.prune(discard=[first.id])).worktrees == []


def test_an_ignored_file_from_an_edit_tool_outlasts_a_kill_and_prune(lab):
    lab.repository(**{".gitignore": "*.local\n"})
    agent = lab.agent({"write": "conf.local", "text": "precious"}, {"hang": True})
    process = lab.start("run", "-a", agent, "--workspace", "worktree", "Go")
    wait_until(lambda: any(file.stat().st_size for file in lab.state.glob("copies/*/wanted")))
    process.kill()
    (run,) = wait_until(lambda: lab.cli_json("ps", "--status", "interrupted"))
    assert lab.cli_json("prune")["worktrees"] == []
    lab.cli("apply", run["id"])
    assert (lab.workspace / "conf.local").read_text() == "precious"


@pytest.mark.parametrize("meddling", ["git stash -qu", "git checkout -q --detach HEAD~", "rm -rf $PWD"])
def test_what_someone_does_in_a_kept_copy_does_not_lose_its_work(lab, meddling):
    lab.repository()
    (lab.workspace / "a").write_text("committed\n")
    subprocess.run("git add a; git commit -qm a", shell=True, check=True)
    run = kept(lab, "echo work > b")
    subprocess.run(meddling, shell=True, cwd=run.workspace.path, check=True)
    assert lab.cli_json("prune")["unmerged"] == [run.workspace.branch]
    assert (lab.cli("apply", run.id).returncode, lab.git("status", "--short")) == (0, "?? b\n")


def test_edits_by_hand_in_a_kept_copy_are_shown_and_merged(lab):
    lab.repository()
    run = kept(lab, "touch agents")
    Path(run.workspace.path, "mine").write_text("by hand\n")
    assert "+by hand" in lab.cli("diff", run.id).stdout
    assert [change["path"] for change in lab.cli_json("apply", run.id)["changes"]] == ["agents", "mine"]


def test_so_are_edits_that_amend_the_agents_commit(lab):
    lab.repository()
    run = kept(lab, "touch agents; git add -A; git commit -qm work")
    subprocess.run(
        "touch mine; git add -A; git commit -q --amend -m better", shell=True, cwd=run.workspace.path, check=True
    )
    assert [change["path"] for change in lab.cli_json("apply", run.id)["changes"]] == ["agents", "mine"]


def test_edits_made_while_looking_elsewhere_are_named_and_kept(lab):
    lab.repository()
    run = kept(lab, "touch agents")
    subprocess.run("git stash -qu; touch mine", shell=True, cwd=run.workspace.path, check=True)
    assert (lab.cli_json("apply", run.id)["workspace"]["left_behind"], lab.git("status", "-s")) == (
        ["mine"],
        "?? agents\n",
    )
    lab.cli("prune", "--older-than", "0")
    assert Path(run.transcript).with_name("kept").joinpath("mine").exists()


def test_a_commit_of_the_users_on_the_runs_branch_stays(lab):
    lab.repository()
    run = kept(lab, "touch agents")
    branch = run.workspace.branch
    lab.git("branch", "-f", branch, mine := lab.git("commit-tree", "-m", "Mine", "-p", branch, "@^{tree}").strip())
    for command in (["prune"], ["apply", run.id]):
        assert (lab.cli(*command).returncode, lab.git("rev-parse", branch).strip()) == (0, mine)


def test_gits_variables_from_a_hook_do_not_lead_out_of_the_copy(lab, monkeypatch):
    lab.repository()
    monkeypatch.setenv("GIT_DIR", str(lab.workspace / ".git"))
    kept(lab, "touch a; git add a; git commit -qm Leak")
    assert lab.git("log", "--format=%s") == "Start\n"


def test_a_commit_that_the_agent_has_left_is_kept(lab):
    lab.repository()
    run = kept(lab, "echo work > w; git add w; git commit -qm work; git checkout -q --detach HEAD~")
    assert (run.changes, lab.cli_json("prune")["unmerged"]) == ([], [run.workspace.branch])
    assert lab.git("show", f"{run.workspace.branch}:w") == "work\n"


def test_ignored_files_that_commands_made_are_named_and_kept_aside(lab):
    lab.repository(**{".gitignore": "dist\n"})
    run = kept(lab, "mkdir dist; echo report > dist/report")
    assert (run.changes, run.workspace.left_behind, leftovers(lab)) == ([], ["dist/report"], [])
    assert Path(run.transcript).with_name("left-behind").joinpath("dist/report").read_text() == "report\n"


@pytest.mark.parametrize("moment", ["landing.merge_into", "worktrees._unlink", "worktrees.RunBranch.delete"])
def test_a_plan_that_is_killed_while_it_merges_can_be_resumed(lab, moment):
    lab.repository()
    tasks = {"a": editing(lab, "echo once >> f"), "b": editing(lab, "cp f g", after=["a"])}
    (plan := lab.root / "plan.json").write_text(json.dumps({"tasks": tasks}))
    dying = f"""
import os, runpy
from acp_broker.runs import landing, worktrees
step = {moment}
{moment} = lambda *arguments, **keys: (step(*arguments, **keys), os.kill(os.getpid(), 9))
runpy.run_module("acp_broker", run_name="__main__")
"""
    assert lab.start("plan", "run", plan, program=[sys.executable, "-c", dying]).wait() == -9
    plan_id = wait_until(lambda: lab.cli_json("ps", "--status", "interrupted"))[0]["plan"]
    assert lab.cli("plan", "resume", plan_id).returncode == 0
    lab.cli("prune")
    assert ((lab.workspace / "g").read_text(), leftovers(lab), list(lab.state.glob("worktrees/*"))) == (
        "once\n",
        [],
        [],
    )


async def test_childrens_work_reaches_the_checkout_through_their_parent(lab):
    lab.repository(**{".gitignore": "*.local\n"})
    parent = lead(lab, {"write": "own"})
    merged = remembering(lab, [{"write": "conf.local"}], [{"write": "resumed"}])
    apart = lab.agent({"write": "apart"}, DONE)
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator", workspace="worktree")
        call = await door_of(lab, handle)
        first = await call("delegate", goal="Go", agent=merged)
        second = await call("delegate", goal="Go", agent=apart, workspace="worktree")
        (lab.root / "go").touch()
        run = await handle.wait()
        assert run.workspace.unmerged_children == [second["id"]]
        assert (await broker.apply(second["id"])).workspace.target == run.workspace.path
        assert [change.path for change in (await handle.status()).changes] == ["apart", "conf.local", "own"]
        assert "b/apart" in (await broker.diff(run.id)).text
        await broker.apply(run.id)
        assert (await broker.resume(first["id"])).status == "completed"
        await broker.undo(second["id"])
    assert {path.name for path in lab.workspace.iterdir()} == {".git", ".gitignore", "conf.local", "own", "resumed"}


async def test_a_kept_child_outlives_its_parents_copy_and_holds_it_while_it_works(lab):
    lab.repository()
    (lab.workspace / "large").write_bytes(bytes(5 << 20))
    subprocess.run("git add large; git commit -qm large", shell=True, check=True)  # noqa: ASYNC221
    parent = lead(lab, {"run": "touch own; git add own; git commit -qm Parent"})
    waits = [{"touch": str(lab.root / "resumed")}, {"wait_for_file": str(lab.root / "finish")}]
    child = remembering(lab, [{"run": "echo >> large; git commit -qam Child"}], waits)
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator", workspace="worktree")
        kept = await (await door_of(lab, handle))("delegate", goal="Go", agent=child, workspace="worktree")
        (lab.root / "go").touch()
        await handle.wait()
        resumed = await broker.resume(kept["id"], wait=False)
        await until((lab.root / "resumed").exists)
        with pytest.raises(Refused, match=f"Run {resumed.id} is still working"):
            await broker.apply(handle.id)
        (lab.root / "finish").touch()
        await broker.wait([resumed.id])
        await broker.apply(handle.id)
        await broker.apply(resumed.id, commit=True)
        await broker.undo(resumed.id)
    assert (lab.git("log", "-1", "--format=%s"), (lab.workspace / "large").stat().st_size) == ("Child\n", 5 << 20)


async def test_a_child_may_delete_what_its_parent_made_in_place(lab):
    lab.repository()
    parent, child = lead(lab, {"write": "draft"}), lab.agent({"run": "rm draft"}, DONE)
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator")
        assert (await (await door_of(lab, handle))("delegate", goal="Go", agent=child))["status"] == "completed"


async def test_apply_resume_and_a_queued_writer_do_not_wait_for_each_other_for_ever(lab):
    lab.repository()
    lab.configure(limits={"max_concurrent": 1})
    agent = remembering(lab, [{"write": "one"}], [{"write": "two"}])
    holding, queued = editing(lab, "true", {"wait_for_file": str(lab.root / "go")}), editing(lab, "true")
    async with Broker() as broker, anyio.create_task_group() as tasks:
        first = await broker.delegate("Go", agent=agent, workspace="worktree")
        ids = [(await broker.spawn(**task, workspace="in_place")).id for task in (holding, queued)]
        diff = Path(first.transcript).with_name("changes.diff")
        diff.unlink()
        tasks.start_soon(broker.apply, first.id)
        await until(diff.exists)
        ids.append((await broker.resume(first.id, wait=False)).id)
        (lab.root / "go").touch()
        assert {run.status for run in await broker.wait(ids, timeout=15)} == {"completed"}


@pytest.fixture
def linked(lab):
    """A run whose worktree is as store version 1 left it: linked, on a snapshot that has the user's work."""
    lab.repository(a="1\n", gone="1\n")
    (lab.workspace / "notes").write_text("mine\n")
    run = acp_broker.delegate(
        "Go", agent=remembering(lab, [{"write": "b"}], [{"run": "cat a b > c"}]), workspace="worktree"
    )
    for folder in (run.workspace.path, lab.state / "copies", Path(run.transcript).with_name("changes")):
        shutil.rmtree(folder)
    script = f"""
        git branch -qD {run.workspace.branch}; git worktree add -qb {run.workspace.branch} {run.workspace.path}
        cp notes {run.workspace.path}; cd {run.workspace.path}; git add .; git commit -qm Snapshot; git rev-parse HEAD
        echo 2 >> a; git rm -q gone; git commit -qam Work; echo uncommitted > b
        echo [] > $(git rev-parse --git-dir)/acp-broker.json
    """
    snapshot = subprocess.check_output(["sh", "-ec", script], text=True).strip()
    with closing(sqlite3.connect(lab.state / "runs.db")) as database, database:
        database.execute("UPDATE worktrees SET base = ?", [snapshot])
    return run


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_linked_worktree_of_store_version_1_is_kept_resumed_and_applied(lab, linked, is_resumed):
    assert lab.cli_json("prune")["unmerged"] == [linked.workspace.branch]
    last = lab.cli_json("resume", linked.id)["id"] if is_resumed else linked.id
    assert lab.cli("apply", last).returncode == 0
    expected = {"a": "1\n2\n", "b": "uncommitted\n", "notes": "mine\n"} | (
        {"c": "1\n2\nuncommitted\n"} if is_resumed else {}
    )
    assert {path.name: path.read_text() for path in lab.workspace.iterdir() if path.is_file()} == expected
    assert leftovers(lab) == []


def test_prune_removes_the_copy_of_a_check_that_was_killed_long_ago(lab):
    lab.cli("ps")
    for name in ("copies/old-check", "worktrees/old-check", "copies/new-check", "worktrees/new-check"):
        (lab.state / name).mkdir(parents=True)
    os.utime(lab.state / "copies/old-check", (0, 0))
    lab.cli("prune")
    assert [path.name for path in lab.state.glob("*/*-check")] == ["new-check"] * 2
