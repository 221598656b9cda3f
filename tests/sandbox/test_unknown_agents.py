"""An agent that we do not know keeps its home, but `read`, `protect` and `hide` hold for it."""

import json
import shlex

import pytest

import acp_broker
from acp_broker import Broker
from tests.sandbox.machine import CANARY
from tests.support import ACP_BROKER, until_status, wait_until

DONE = {"say": "Done."}


def test_read_holds_for_an_agent_that_never_asks(machine, lab):
    run = acp_broker.delegate("Go", agent=lab.agent("writes_unasked"), access="read")
    assert (run.changes, run.enforced_by, lab.git("status", "--porcelain", "--ignored")) == ([], "sandbox", "")
    run = lab.delegate({"run": "echo state > ~/state; touch .git/x; rm README.md"}, DONE, access="read")
    assert ((machine.home / "state").exists(), (lab.workspace / ".git/x").exists(), run.changes) == (True, False, [])


@pytest.mark.parametrize("fields", [{"access": "read"}, {"protect": ["*"]}])
def test_where_nothing_holds_it_a_forbidden_change_is_no_success(lab, fields):
    run = acp_broker.delegate("Go", agent=lab.agent("writes_unasked", profile={"launcher": "none"}), **fields)
    (change,) = run.changes
    assert (run.status, run.exit_code, change.path in run.error.message) == ("blocked", 1, True)


def test_protect_and_hide(machine, lab):
    locked = machine.write("a.lock")
    machine.write(".env")
    command = "cat .env; echo x > a.lock; echo x > b.lock; echo x > free"
    run = lab.delegate({"run": command}, {"say": "{output}"}, protect=["*.lock"], hide=[".env"])
    assert ([change.path for change in run.changes], locked.read_text(), CANARY in run.summary) == (
        ["free"],
        CANARY,
        False,
    )


@pytest.mark.anyio
async def test_what_a_person_allows_under_read_can_be_written(machine, lab):
    agent = lab.agent({"run": "touch unasked"}, {"write": "asked", "ask": True}, DONE)
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent, access="read", ask=True)
        await broker.answer((await until_status(handle, lambda run: run.question)).id, "allow")
        run = await handle.wait()
    assert (run.status, [change.path for change in run.changes]) == ("completed", ["asked"])


def test_a_broker_that_it_starts_is_still_under_its_ceiling(machine, lab):
    inner = shlex.join([*ACP_BROKER, "run", "-a", lab.agent(DONE), "--access", "edit", "Go"])
    assert "more than the caller has" in lab.delegate({"run": inner}, {"say": "{output}"}, access="read").summary


def test_a_forbidden_change_is_seen_among_many(lab):
    agent = lab.agent({"run": "touch $(seq 300) z.lock"}, DONE, profile={"launcher": "none"})
    assert "z.lock" in acp_broker.delegate("Go", agent=agent, protect=["*.lock"]).error.message


def test_undo_of_a_reader_takes_back_nobodys_work(machine, lab):
    agent = lab.agent({"touch": str(lab.root / "ready")}, {"wait_for_file": "others"}, {"say": "Done."})
    reader = lab.start("run", "-a", agent, "--access", "read", "--json", "Go")
    wait_until((lab.root / "ready").exists)
    (lab.workspace / "others").touch()
    run = json.loads(reader.communicate()[0])
    assert ("only read" in lab.cli("undo", run["id"]).stderr, (lab.workspace / "others").exists()) == (True, True)


def test_the_rules_hold_in_the_checkout_for_a_run_in_a_copy_and_for_its_reviewer(machine, lab):
    hidden, locked = machine.write("secret"), machine.write("locked")
    prying = {"run": f"cat {hidden} >> {lab.root}/seen; echo x >> {locked}"}
    reviewer = lab.agent(prying, {"say": '{{"approved": true}}'})
    run = lab.delegate(prying, DONE, workspace="worktree", hide=["secret"], protect=["locked"], reviewer=reviewer)
    assert (run.status, (lab.root / "seen").read_text(), locked.read_text()) == ("completed", "", CANARY)
