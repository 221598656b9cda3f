"""The parts of the Temporal driver that need no server."""

import sys

import pytest

from acp_broker import InvalidInput
from acp_broker.contract.plan import Plan
from acp_broker.contract.run import Change
from acp_broker.interfaces.cli.main import run_command
from acp_broker.interfaces.temporal.messages import MIN_RUN_BYTES, Job, fitted
from acp_broker.interfaces.temporal.packing import pack
from acp_broker.interfaces.temporal.remote import Overtaken, Remote
from acp_broker.interfaces.temporal.snapshot import snapshot
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace.repository import GitFailure
from tests.plans.cluster import Cluster

REDACTOR = Redactor(["dummy-0123456789"])
JOB = Job(plan="p1", name="a", slug="1-a", task={"goal": "Go", "cwd": "."}, base=None, created_at=0, max_run_bytes=1)
RUN = JOB.unstarted().model_copy(update={"status": "completed"})


@pytest.fixture
def origin(lab):
    cluster = Cluster(lab, None)
    Remote("origin").open("p1", snapshot(lab.workspace))
    return cluster


def work(lab, text):
    (lab.workspace / "shared").write_text(text)
    return snapshot(lab.workspace)


def test_a_stale_attempt_can_neither_publish_nor_claim(lab, origin):
    remote = Remote("origin")
    stale, latest = remote.claim(JOB, 1), remote.claim(JOB, 2)
    with pytest.raises(Overtaken):
        remote.publish(JOB, stale, RUN, work(lab, "stale"))
    with pytest.raises(Overtaken):
        remote.claim(JOB, 1)
    published = remote.publish(JOB, latest, RUN, work(lab, "latest"))
    assert (origin.git("show", "acp-broker/p1:shared"), remote.claim(JOB, 3)) == ("latest", published)


def test_an_attempt_that_is_overtaken_during_its_push_publishes_nothing(lab, origin):
    remote = Remote("origin")
    claim = remote.claim(JOB, 1)
    origin.hook("pre-receive", "env -u GIT_QUARANTINE_PATH git update-ref refs/acp-broker/p1/1-a main")
    with pytest.raises(Overtaken):
        remote.publish(JOB, claim, RUN, work(lab, "stale"))
    assert origin.git("show", "acp-broker/p1:shared") == "one\n"


def test_a_push_that_the_remote_refuses_is_reported_without_a_login(lab, origin):
    remote = Remote("origin")
    claim = remote.claim(JOB, 1)
    origin.hook("pre-receive", "echo 'No pushes to ssh://me:dummy@127.0.0.1/repo' >&2; exit 1")
    with pytest.raises(GitFailure, match=r"No pushes to ssh://127\.0\.0\.1/repo"):
        remote.publish(JOB, claim, RUN, work(lab, "mine"))


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"a": {"cwd": ".."}}, "tasks.a.cwd: .. is outside"),
        ({"a": {"files": ["../config.toml"]}}, "tasks.a.files: ../config.toml is outside"),
        ({"a": {"files": ["missing"]}}, "tasks.a.files: there is no missing"),
        ({"a": {"key": "k"}}, "tasks.a.key"),
        ({"a": {"verify": "KEY=dummy-0123456789 make"}}, "tasks.a.verify: it holds a secret"),
        ({"a": {"workspace": "worktree"}, "b": {"after": ["a"]}}, "need its changes"),
        ({str(number): {} for number in range(1001)}, "at most 1,000,"),
    ],
)
def test_a_plan_that_cannot_work_elsewhere_is_refused(lab, tasks, message):
    with pytest.raises(InvalidInput, match=message):
        pack(Plan(tasks={name: {"goal": "Go", **task} for name, task in tasks.items()}), lab.workspace, REDACTOR)


def test_paths_travel_relative_to_the_checkout(lab):
    plan = Plan(tasks={"a": {"goal": "Go", "cwd": str(lab.workspace), "files": [str(lab.config_file)]}})
    assert pack(plan, lab.root, REDACTOR)["a"].task == {"goal": "Go", "cwd": "workspace", "files": ["../config.toml"]}


def test_a_large_run_is_cut_and_says_so():
    changes = [Change(path="p" * 200, kind="added", added=1, removed=0)] * 200
    run = fitted(RUN.model_copy(update={"summary": "語" * 50_000, "changes": changes, "output": [1]}), MIN_RUN_BYTES)
    assert len(run.model_dump_json().encode()) <= MIN_RUN_BYTES
    assert (run.status, run.summary_truncated, run.omitted, run.output) == ("completed", True, {"changes": 190}, [1])


def test_without_the_extra_the_error_names_the_install_command(lab, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    assert run_command(["worker", "--temporal", "127.0.0.1:0"]) == 1
    assert "pip install '.[temporal]'" in capsys.readouterr().err


def test_a_ceiling_is_not_quietly_ignored_by_a_local_worker(lab):
    assert "--access needs --temporal" in lab.cli("worker", "--access", "read").stderr
