"""The files in examples/plans, as they are, with stubs in the vendors' places."""

import os
import tomllib
from pathlib import Path

import pytest

from acp_broker import Broker, load_plan
from tests.plans.support import statuses
from tests.support import wait_until

pytestmark = pytest.mark.anyio

EXAMPLES = Path(__file__).parents[2] / "examples" / "plans"
ECHO = {"say": "{prompt}"}


def stand_in(lab, **turns_by_vendor):
    lab.repository()
    for vendor, turns in turns_by_vendor.items():
        script = [{"match": match, "steps": steps} for match, steps in turns.items()]
        lab.profile(vendor, extends=lab.agent(turns=script))


async def run(name):
    async with Broker() as broker:
        return (await broker.run_plan(load_plan(EXAMPLES / f"{name}.toml"))).runs


async def test_fan_out(lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{lab.folder('bin')}{os.pathsep}{os.environ['PATH']}")
    (lab.root / "bin/pytest").write_text("#!/bin/sh\ncat docstring tests README\n")
    (lab.root / "bin/pytest").chmod(0o755)
    files = {"Add a docstring": "docstring", "Add tests": "tests", "Bring README": "README"}
    stand_in(lab, claude={"fit together": [ECHO]} | {goal: [{"write": name}] for goal, name in files.items()})
    lab.configure(default_agent="claude")
    merge = (await run("fan_out"))["merge"]
    assert (merge.status, [check.passed for check in merge.checks]) == ("completed", [True])
    assert all((lab.workspace / name).exists() for name in files.values())


async def test_implement_and_review(lab):
    claude = {"Mend the defects": [ECHO], "Add a --verbose": [{"write": "cli.py", "text": "verbsoe"}]}
    stand_in(lab, claude=claude, codex={"Review": [{"run": "cat cli.py"}, {"say": "A typo: {output}"}]})
    runs = await run("implement_and_review")
    assert [each.agent for each in runs.values()] == ["claude", "codex", "claude"]
    assert "A typo: verbsoe" in runs["mend"].summary


async def test_panel(lab):
    claude = {"Combine": [ECHO], "risk": [{"say": "The cache."}]}
    stand_in(lab, claude=claude, codex={"risk": [{"say": "The lock."}]}, gemini={"risk": [{"fail": "Overloaded"}]})
    runs = await run("panel")
    assert list(statuses(runs).values()) == ["completed", "completed", "failed", "completed"]
    assert all(part in runs["combine"].summary for part in ("The cache.", "The lock.", "(gemini) is failed"))


async def test_specialists(lab):
    for name, profile in tomllib.loads((EXAMPLES / "specialists.config.toml").read_text())["agents"].items():
        lab.profile(name, **profile)
    audit = [{"run": "ls"}, {"say": "{output}{prompt}"}]
    stand_in(
        lab, claude={"pytest *": [{"write": "api"}]}, gemini={"npm test": [{"write": "ui"}]}, codex={"Audit": audit}
    )
    summary = (await run("specialists"))["audit"].summary
    assert all(part in summary for part in ("api\nui\n", "missing authorisation", "Change nothing."))


def test_background_review(lab):
    review = [{"wait_for_file": str(lab.root / "go")}, {"write": "meddling", "ask": True}, {"say": "It is sound."}]
    stand_in(lab, claude={"why the tests fail": [{"write": "fixed"}]}, codex={"Review": review})
    plan_id = lab.cli("plan", "run", "--detach", EXAMPLES / "background_review.toml").stdout.strip()
    try:
        wait_until((lab.workspace / "fixed").exists)
        run_id = lab.cli_json("plan", "status", plan_id)["runs"]["review"]["id"]
    finally:
        (lab.root / "go").touch()
    (review,) = lab.cli_json("wait", run_id)
    assert (review["summary"], len(review["denied"]), review["changes"]) == ("It is sound.", 1, [])
