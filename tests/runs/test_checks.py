import anyio
import pytest

import acp_broker
from acp_broker import Broker, InvalidInput
from acp_broker.support.locks import try_lock
from tests.support import until

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def turns(*steps):
    return [{"steps": each if isinstance(each, list) else [each]} for each in steps]


def test_a_failed_verify_goes_back_for_another_round(lab):
    agent = lab.agent(turns=turns({"say": "Done."}, [{"write": "fixed"}, {"say": "Mended."}]))
    run = acp_broker.delegate("Go", agent=agent, verify="echo 1 test failed >&2; test -e fixed")
    assert (run.status, run.summary) == ("completed", "Mended.")
    assert [(check.name, check.passed, check.round) for check in run.checks] == [("verify", True, 2)]
    assert "1 test failed" in lab.prompts(agent)[1]


def test_rounds_run_out(lab):
    agent = lab.agent({"say": "All green."})
    run = acp_broker.delegate("Go", agent=agent, verify="exit 7", max_rounds=2)
    assert (run.status, run.error.kind, len(lab.prompts(agent))) == ("incomplete", "checks", 2)
    assert "code 7" in run.error.message


@pytest.mark.parametrize("access", ["edit", "full"])
def test_the_deadline_covers_verify_and_its_processes(lab, access):
    run = lab.delegate({"say": "Done."}, verify="setsid flock lock sleep 60 & wait", timeout=1.5, access=access)
    with (lab.workspace / "lock").open() as lock:
        assert (run.status, try_lock(lock.fileno())) == ("timed_out", True)


def test_verify_gets_no_secret(lab, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "x")
    assert lab.delegate({"say": "Done."}, verify='test -z "$DEPLOY_TOKEN"').status == "completed"


@pytest.mark.parametrize(
    "answer", ['{"n": 3}', 'Here:\n```json\n{"n": 3}\n```\nBye', 'Not [x] or {"n": 1} but {"n": 3}.']
)
def test_output_is_found_in_the_answer(lab, answer):
    assert lab.delegate({"say": answer}, output_schema=SCHEMA).output == {"n": 3}


def test_a_mismatch_goes_back(lab):
    agent = lab.agent(turns=turns({"say": "Three"}, {"say": '{"n": "3"}'}, {"say": '{"n": 3}'}))
    assert acp_broker.delegate("Go", agent=agent, output_schema=SCHEMA).output == {"n": 3}
    _, no_json, wrong = lab.prompts(agent)
    assert "no JSON" in no_json
    assert "at $.n: '3' is not of type 'integer'" in wrong
    with pytest.raises(InvalidInput, match=r"output_schema: at \$.type"):
        acp_broker.delegate("Go", agent=agent, output_schema={"type": "objet"})


def test_a_schema_fetches_nothing(lab):
    (lab.root / "any.json").write_text("{}")
    run = lab.delegate({"say": "1"}, output_schema={"$ref": (lab.root / "any.json").as_uri()}, max_rounds=1)
    assert "cannot be used" in run.error.message


@pytest.mark.anyio
async def test_a_reviewer_reads_goal_steers_and_diff_in_its_runs_slot(lab):
    worker_steps = [{"touch": str(lab.root / "ready")}, {"wait_for_steer": True}, {"write": "a", "text": "draft\n"}]
    usage = {"usage": {"input": 10}}
    worker = lab.agent(turns=turns([*worker_steps, usage], [{"write": "ok", "text": "true"}, usage]), steering=True)
    verdict = {"say": '{"approved": {output}, "objections": ["It lacks ok"]}'}
    reviewer = lab.agent({"write": "x", "ask": True}, {"run": "cat ok 2>/dev/null || printf false"}, verdict, usage)
    lab.configure(limits={"max_concurrent": 1}, defaults={"reviewer": reviewer})
    async with Broker() as broker:
        handle = await broker.spawn("The goal", agent=worker)
        await until((lab.root / "ready").exists)
        await handle.steer("Use tabs")
        with anyio.fail_after(30):
            run = await handle.wait()
        reviews = (await broker.list(parent=run.id)).runs
    assert (run.status, [change.path for change in run.changes]) == ("completed", ["a", "ok"])
    assert all(part in lab.prompts(reviewer)[0] for part in ("The goal", "Use tabs", "+draft"))
    assert "It lacks ok" in lab.prompts(worker)[1]
    assert (len(reviews), run.usage.input_tokens, run.tree_usage.input_tokens) == (2, 20, 40)


def test_a_reviewer_that_fails_is_no_approval(lab):
    run = lab.delegate({"say": "Done."}, reviewer=lab.agent({"crash": 1}))
    assert run.status == "incomplete"
    assert "gave no verdict" in run.error.message


@pytest.mark.parametrize(
    ("answer", "schema", "problem"),
    [
        ('{"n": 1, "more": [{"n": 2}, {"n": 3},]}', SCHEMA, "no JSON that can be read"),
        ("[" * 300 + "]" * 300, {}, "nested more than 50"),
        ("1", {"$ref": "#/nope"}, "cannot be used"),
    ],
    ids=["malformed", "deep", "bad reference"],
)
def test_output_that_must_not_pass(lab, answer, schema, problem):
    run = lab.delegate({"say": answer}, output_schema=schema, max_rounds=1)
    assert (run.status, run.output, lab.cli_json("ps")[0]["id"]) == ("incomplete", None, run.id)
    assert problem in run.error.message


def test_the_deadline_holds_while_a_slow_schema_is_checked(lab):
    run = lab.delegate({"say": '"' + "a" * 60 + '!"'}, output_schema={"pattern": "^(a+)+$"}, timeout=2)
    assert (run.status, run.duration < 4) == ("timed_out", True)


@pytest.mark.anyio
async def test_extend_reaches_the_reviewer(lab):
    reviewer = lab.agent({"touch": str(lab.root / "ready")}, {"sleep": 3}, {"say": '{"approved": true}'})
    agent = lab.agent({"say": "Done."})
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent, reviewer=reviewer, timeout=3)
        await until((lab.root / "ready").exists)
        await handle.extend(600)
        assert (await handle.wait()).status == "completed"


def test_a_verify_command_that_is_missing_is_named_as_the_cause(lab):
    assert "did not find" in lab.delegate({"say": "Done."}, verify="no-such-program", max_rounds=1).error.hint


def test_a_reviewer_is_told_when_the_changes_are_not_known(lab, monkeypatch):
    monkeypatch.setattr("acp_broker.runs.workspace.scan.MAX_ENTRIES", 1)
    for name in "abc":
        (lab.workspace / name).touch()
    reviewer = lab.agent({"say": '{{"approved": true}}'})
    lab.delegate({"write": "d"}, {"say": "Done."}, reviewer=reviewer)
    assert "not known, since the workspace is outside git and too large" in lab.prompts(reviewer)[0]
