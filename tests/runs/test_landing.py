"""A passed check passed on the files that the user gets, and what does not fit goes back to the agent."""

import os
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import anyio
import pytest

from acp_broker import Broker, Refused
from tests.runs.test_worktrees import LINES, editing, replace
from tests.support import until, until_status

pytestmark = pytest.mark.anyio

DONE = {"say": "Done."}


def turns(lab, *commands):
    return lab.agent(turns=[{"steps": [{"run": command}, DONE]} for command in commands])


async def in_a_plan(agent, **fields):
    async with Broker() as broker:
        return (await broker.run_plan({"only": {"goal": "Go", "agent": agent, **fields}})).runs["only"]


def as_the_user(lab, command):
    return f"(cd {lab.workspace}; {command})"


async def test_a_conflict_goes_back_to_the_agent_with_markers(lab):
    lab.repository(**{"a.txt": LINES})
    first = f"{replace(2, 'agent')}; {as_the_user(lab, replace(2, 'user'))}"
    agent = turns(lab, first, f"cp a.txt {lab.root}/seen; sed -i '/^[<=>]/d' a.txt")
    run = await in_a_plan(agent, verify="grep -q agent a.txt")
    assert "<<<<<<< yours\nagent\n=======\nuser\n>>>>>>> checkout\n" in (lab.root / "seen").read_text()
    assert (run.status, run.workspace.conflicts, "conflict with yours in a.txt" in lab.prompts(agent)[1]) == (
        "completed",
        [],
        True,
    )
    assert (lab.workspace / "a.txt").read_text() == LINES.replace("line 2\n", "agent\nuser\n")
    assert [change[1] for change in run.changes[0]] == ["a.txt", "modified", 1, 0]


@pytest.mark.parametrize("second", ["true", "echo more >> a.txt", "echo agent > a.txt"])
async def test_a_conflict_that_is_not_settled_never_lands(lab, second):
    lab.repository(**{"a.txt": "one\n"})
    run = await in_a_plan(turns(lab, f"echo agent > a.txt; echo user > {lab.workspace}/a.txt", second, second))
    assert (run.status, run.workspace.conflicts, (lab.workspace / "a.txt").read_text()) == (
        "blocked",
        ["a.txt"],
        "user\n",
    )
    assert lab.git("show", f"{run.workspace.branch}:a.txt") == "agent\n"


@pytest.mark.parametrize(("mend", "status"), [("mv b mended", "completed"), ("true", "incomplete")])
async def test_work_that_fails_with_the_checkouts_changes_does_not_land(lab, mend, status):
    lab.repository()
    agent = turns(lab, f"touch b {lab.workspace}/a", mend)
    run = await in_a_plan(agent, verify="! (test -e a && test -e b)", max_rounds=2)
    assert (run.status, "verify_merged" in lab.prompts(agent)[1]) == (status, True)
    assert lab.git("status", "--short") == ("?? a\n?? mended\n" if status == "completed" else "?? a\n")


async def test_verify_runs_again_only_if_the_checkout_has_moved(lab):
    lab.repository(**{".gitignore": "*.log\n"})
    runs = [
        await in_a_plan(turns(lab, f"touch {name}.txt {lab.workspace}/{name}"), verify="true")
        for name in ("a.log", "b")
    ]
    assert [[check.name for check in run.checks] for run in runs] == [["verify"], ["verify", "verify_merged"]]
    assert [[change.path for change in run.changes] for run in runs] == [["a.log.txt"], ["b.txt"]]


def test_apply_checks_again_if_the_checkout_has_moved(lab):
    lab.repository()
    run = lab.delegate({"write": "b"}, DONE, workspace="worktree", verify="! (test -e a && test -e b)")
    (lab.workspace / "a").touch()
    for _ in range(2):
        refused = lab.cli("apply", run.id)
        assert (refused.returncode, "`verify` fails" in refused.stderr, lab.git("status", "-s")) == (1, True, "?? a\n")
    (lab.workspace / "a").rename(lab.workspace / "c")
    assert lab.cli_json("apply", run.id)["checks"][-1]["passed"]
    assert lab.git("status", "-s") == "?? b\n?? c\n"


async def test_an_edit_during_the_second_check_is_checked_too(lab):
    lab.repository()
    verify = f"test ! -e late && if test -e early; then touch {lab.workspace}/late; fi"
    agent = turns(lab, f"touch work {lab.workspace}/early")
    run = await in_a_plan(agent, verify=verify, access="full", max_rounds=1)
    assert (run.status, run.checks[-1].name, (lab.workspace / "work").exists()) == (
        "incomplete",
        "verify_merged",
        False,
    )


async def test_a_check_that_was_cut_short_is_not_skipped_by_apply(lab):
    lab.repository()
    verify = f"test ! -e moved || {{ mkdir {lab.root}/checking && sleep 60; }}"
    agent = turns(lab, f"touch work {lab.workspace}/moved")
    async with Broker() as broker:
        plan = await broker.run_plan(
            {"a": {"goal": "Go", "agent": agent, "verify": verify, "access": "full"}}, wait=False
        )
        await until((lab.root / "checking").exists)
        run = await broker.cancel(plan.runs["a"].id)
        with pytest.raises(Refused, match="`verify` fails"):
            await broker.apply(run.id)


def test_apply_checks_after_a_branch_too_and_merges_nothing_that_the_check_wrote(lab):
    lab.repository()
    run = lab.delegate(
        {"write": "b"}, DONE, workspace="worktree", verify="test ! -e a && (test ! -e c || touch report)"
    )
    lab.cli("apply", run.id, "--branch", "fix")
    (lab.workspace / "a").touch()
    assert "`verify` fails" in lab.cli("apply", run.id).stderr
    (lab.workspace / "a").rename(lab.workspace / "c")
    assert (lab.cli("apply", run.id).returncode, lab.git("status", "-s")) == (0, "?? b\n?? c\n")


async def test_the_second_check_has_what_the_user_has_installed_meanwhile(lab):
    (lab.workspace / "node_modules").mkdir()
    lab.repository(**{".gitignore": "node_modules\n", "node_modules/old": "", "needs": "old\n"})
    agent = turns(lab, "touch work; " + as_the_user(lab, "touch node_modules/new; echo new > needs"))
    run = await in_a_plan(agent, verify="test -e node_modules/$(cat needs)", max_rounds=1)
    assert (run.status, len(run.checks), run.workspace.left_behind) == ("completed", 2, [])


def test_resume_mends_a_conflict_that_apply_found(lab):
    lab.repository(**{"a.txt": LINES})
    steps = [f"{replace(2, 'agent')}; {replace(9, 'more')}; git commit -qam Own", "sed -i '/^[<=>]/d' a.txt"]
    agent = lab.agent(turns=[{"steps": [{"run": each}, DONE]} for each in steps], history=str(lab.root / "history"))
    first = lab.cli_json("run", "-a", agent, "--workspace", "worktree", "Go")["id"]
    subprocess.run(f"{replace(2, 'user')}; {replace(20, 'far')}; git commit -qam User", shell=True, check=True)
    assert lab.cli("apply", first).returncode == 1
    assert lab.cli("apply", lab.cli_json("resume", first)["id"], "--commit").returncode == 0
    assert ("conflict with yours in a.txt" in lab.prompts(agent)[1], "unmerged" in lab.cli("ps").stdout) == (
        True,
        False,
    )
    assert "agent\nuser\n" in lab.git("show", "HEAD:a.txt")
    assert "-far" not in lab.git("log", "-p")


def test_a_blocked_run_counts_as_merged_once_its_resumed_run_is(lab):
    lab.repository(**{"a.txt": "one\n"})
    steps = [f"echo agent > a.txt; echo user > {lab.workspace}/a.txt", "echo both > a.txt"]
    agent = lab.agent(turns=[{"steps": [{"run": each}, DONE]} for each in steps], history=str(lab.root / "history"))
    blocked = anyio.run(partial(in_a_plan, agent, max_rounds=1))
    assert (blocked.status, lab.cli_json("resume", blocked.id)["status"]) == ("blocked", "completed")
    assert (lab.cli_json("status", blocked.id)["workspace"]["merged"], (lab.workspace / "a.txt").read_text()) == (
        True,
        "both\n",
    )


def test_apply_can_do_without_the_check(lab):
    lab.repository()
    run = lab.delegate({"write": "b"}, DONE, workspace="worktree", verify="! test -e a")
    (lab.workspace / "a").touch()
    assert lab.cli_json("apply", run.id, "--no-verify")["workspace"]["merged"]


async def test_waiting_to_merge_costs_no_time_and_takes_a_steer(lab):
    lab.repository()
    agent = turns(lab, "touch first", "touch steered")
    holding = editing(lab, "true", {"wait_for_file": str(lab.root / "go")})
    async with Broker() as broker:
        await until_status(await broker.spawn(**holding), lambda run: run.status == "running")
        late = await broker.spawn("Go", agent=agent)
        waiting = await until_status(late, lambda run: run.activity and run.activity.tool == "merging")
        later = await until_status(late, lambda run: run.duration > waiting.duration + 0.3)
        assert later.activity.seconds_left == waiting.activity.seconds_left
        assert await late.steer("One more") == "reprompted"
        (lab.root / "go").touch()
        assert [change.path for change in (await late.wait()).changes] == ["first", "steered"]


def install_editable(venv, source):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    Path(sysconfig.get_path("purelib", "venv", {"base": venv}), "thing.pth").write_text(f"{source}\n")
    (venv / "bin/check").write_text(f"#!{venv}/bin/python\nimport thing\nassert thing.WORKS\n")
    (venv / "bin/check").chmod(0o755)


@pytest.mark.parametrize("launcher", [{}, {"launcher": "none"}])
@pytest.mark.parametrize("environment", [".venv", "../outside"])
async def test_an_editable_install_tests_the_copys_code(lab, monkeypatch, environment, launcher):
    (lab.workspace / "src").mkdir()
    lab.repository(**{"src/thing.py": "WORKS = False\n", ".gitignore": ".venv\n__pycache__\n"})
    install_editable(venv := (lab.workspace / environment).resolve(), lab.workspace / "src")
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    fields = {"verify": "check", "max_rounds": 1, "allow_commands": ["check"] * bool(launcher)}
    for text, status in (("WORKS = True\n", "completed"), ("WORKS = 0\n", "incomplete")):
        run = await in_a_plan(lab.agent({"write": "src/thing.py", "text": text}, DONE, profile=launcher), **fields)
        assert (run.status, (lab.workspace / "src/thing.py").read_text()) == (status, "WORKS = True\n")


async def test_each_of_a_batch_needs_only_one_round_for_its_conflict(lab):
    lab.repository(list="")
    mend = "sed -i '/^[<=>]/d' list"
    tasks = [{"goal": "Go", "agent": turns(lab, f"echo {name} >> list", mend), "max_rounds": 2} for name in "abcd"]
    async with Broker() as broker:
        assert {run.status for run in await broker.delegate_many(tasks)} == {"completed"}
    assert sorted((lab.workspace / "list").read_text().split()) == list("abcd")


async def test_a_crash_while_mending_does_not_use_up_the_round(lab):
    lab.repository(**{"a.txt": "one\n"})
    first = f"test -e {lab.root}/crashed || {{ echo agent > a.txt; echo user > {lab.workspace}/a.txt; }}"
    crashing = f"test -e {lab.root}/crashed || {{ touch {lab.root}/crashed; kill -9 $PPID; exit; }}; echo both > a.txt"
    run = await in_a_plan(turns(lab, first, crashing), max_rounds=2, retries=1)
    assert (run.status, len(run.attempts), (lab.workspace / "a.txt").read_text()) == ("completed", 1, "both\n")
