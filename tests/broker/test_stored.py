"""Today's code on what each released format wrote, which fixtures/stored keeps."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import acp_broker
from acp_broker import Config, Task
from acp_broker.runs.caller import Caller
from acp_broker.runs.order import make_order
from tests.support import FIXTURES, STUB

STORED = FIXTURES / "stored"
COMPLETED, FAILED, RESUMABLE, PLAN = "e2b35eb4", "ed6793da", "e5dfad3d", "p30a1e70"


@pytest.fixture
def v1(lab):
    for file in (STORED / "v1").glob("*/**/*.*"):
        copy = lab.root / file.relative_to(STORED / "v1")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes().replace(b"@ROOT@", bytes(lab.root)))
    with closing(sqlite3.connect(lab.state / "runs.db")) as database:
        database.executescript((lab.state / "runs.sql").read_text(encoding="utf-8"))
    # Else the transcripts would expire as the fixture ages.
    lab.configure(limits={"keep_transcripts": "36500d"})
    return lab


def stored_runs(lab):
    with closing(sqlite3.connect(lab.state / "runs.db")) as database:
        return [json.loads(run) for (run,) in database.execute("SELECT run FROM runs ORDER BY seq DESC")]


def test_each_version_of_the_store_has_a_fixture(lab):
    lab.cli("ps")
    with closing(sqlite3.connect(lab.state / "runs.db")) as database:
        (current,) = database.execute("PRAGMA user_version").fetchone()
    assert {folder.name for folder in STORED.glob("v*")} == {f"v{number + 1}" for number in range(current)}


def as_far_as(stored, shown):
    """Without the fields that later releases have added."""
    if isinstance(stored, dict):
        return {field: as_far_as(value, shown[field]) for field, value in stored.items()}
    return [as_far_as(*pair) for pair in zip(stored, shown, strict=True)] if isinstance(stored, list) else shown


def test_every_run_is_listed_with_all_that_was_stored(v1):
    stored = stored_runs(v1)
    listed = v1.cli_json("ps")
    assert len(stored) == 6
    assert list(map(as_far_as, stored, listed)) == stored


def test_a_completed_run_has_its_answer_log_and_diff(v1):
    assert "modified: a.txt (+1 -0)" in v1.cli("status", COMPLETED).stdout
    assert v1.cli("logs", "--answer", COMPLETED).stdout.strip() == "Added a line. Voilà."
    log = v1.cli("logs", COMPLETED).stdout
    assert all(part in log for part in ("I will edit it.", "Write a.txt", "'make' is not an allowed command"))
    assert v1.cli("diff", COMPLETED).stdout.endswith(" one\n+two\n")


def test_a_failed_run_has_its_cause(v1):
    error = v1.cli_json("status", FAILED)["error"]
    assert (error["kind"], "out of cheese" in error["message"]) == ("crash", True)


def test_a_run_is_resumed_in_its_session(v1):
    turns = [{"steps": [{"say": "First turn."}]}, {"steps": [{"say": "Second turn."}]}]
    v1.profile("keeper", extends=v1.agent(turns=turns, history=str(v1.root / "history")))
    run = v1.cli_json("resume", RESUMABLE, "Go on")
    assert (run["status"], run["resumed_from"], run["summary"]) == ("completed", RESUMABLE, "Second turn.")


def test_a_plan_is_shown_and_carried_on(v1):
    before = v1.cli_json("plan", "status", PLAN)["runs"]
    assert {name: run["status"] for name, run in before.items()} == {
        "look": "completed",
        "try": "failed",
        "report": "blocked",
    }
    for name in ("reader", "crasher"):
        v1.profile(name, extends=v1.agent({"say": "Done."}))
    after = v1.cli_json("plan", "resume", PLAN, "--retry-failed")["runs"]
    assert [run["status"] for run in after.values()] == ["completed"] * 3
    assert after["look"]["id"] == before["look"]["id"]


def test_a_version_1_cassette_plays(lab):
    lab.repository(**{"a.txt": "one\n"})
    agent = lab.profile("replay", command=[*STUB, str(STORED / "v1" / "cassette.jsonl")])
    run = acp_broker.delegate("Add a line", agent=agent)
    assert (run.status, run.summary, run.usage.cost_usd) == ("completed", "Added a line. Voilà.", 0.25)
    assert [denial.title for denial in run.denied] == ["make"]
    assert (lab.workspace / "a.txt").read_text() == "one\ntwo\n"


def test_a_key_that_version_1_stored_still_fits_its_task():
    task = Task(goal="Go", agent="stub", cwd="/", key="k", timeout=60)
    same, other = (
        make_order(Config(), Path("/"), task.model_copy(update={"hide": hide}), Caller()) for hide in ([], ["a"])
    )
    assert same.fingerprint == "7d8a11c88d8abad46edb6f8c461b3779d6c83a1f9055ab2888813227f383595f" != other.fingerprint


def test_a_run_whose_broker_of_version_1_was_killed_is_listed(v1):
    baseline = v1.state / "runs" / COMPLETED / "baseline"
    baseline.mkdir()
    (baseline / "baseline.json").write_text(json.dumps([str(v1.workspace), "", True]))
    (baseline / "checkout.json").write_text("[[], {}, [], true]")
    with closing(sqlite3.connect(v1.state / "runs.db")) as database, database:
        branch = "json_set(run, '$.workspace.branch', 'acp-broker/x', '$.status', 'running')"
        database.execute(
            f"UPDATE runs SET owner = 'gone', status = 'running', run = {branch} WHERE id = ?", [COMPLETED]
        )
    assert v1.cli_json("status", COMPLETED)["status"] == "interrupted"
