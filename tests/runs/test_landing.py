"""A passed check passed on the files that the user gets, and what does not fit goes back to the agent."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from acp_broker import Broker
from tests.runs.test_worktrees import LINES, editing, replace
from tests.support import until_status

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
