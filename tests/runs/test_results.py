"""The summary, the status and the measured changes."""

import json
from pathlib import Path

import pytest

import acp_broker
from acp_broker import Broker


@pytest.mark.parametrize("fixture", ["narrates_with_message_ids", "narrates_without_message_ids", "late_chunks"])
def test_the_summary_is_the_answer_alone(lab, fixture):
    run = lab.delegate(fixture)
    assert (run.status, run.summary, run.summary_truncated, run.error) == (
        "completed",
        "The answer is 42.",
        False,
        None,
    )


def test_an_answer_that_comes_wholly_after_the_response(lab):
    run = acp_broker.delegate("Go", agent=lab.agent(after=[{"sleep": 0.05}, {"say": "Late."}]))
    assert (run.status, run.summary) == ("completed", "Late.")


def test_notices_and_blank_text_do_not_replace_the_answer(lab):
    run = lab.delegate({"say": "Answer."}, {"notice": "MCP failed"}, {"tool": "Todo"}, {"say": "\n\n"})
    assert run.summary == "Answer."


@pytest.mark.parametrize(
    ("fixture", "status", "kind"),
    [
        ("empty_turn", "failed", "empty"),
        ("refusal", "failed", "refusal"),
        ("max_tokens", "incomplete", "max_tokens"),
        ("prompt_error", "failed", "provider"),
    ],
)
def test_bad_endings_are_not_completed(lab, fixture, status, kind):
    run = lab.delegate(fixture)
    assert (run.status, run.error.kind, run.exit_code) == (status, kind, 1)
    assert run.error.hint


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ({"fail": "Authentication required", "code": -32000}, "auth"),
        ({"fail": "Slow down", "code": 429}, "quota"),
        ({"fail": "Internal error", "data": {"errorKind": "rate_limit"}}, "quota"),
        ({"stop": "cancelled"}, "protocol"),
    ],
)
def test_kinds_of_failure(lab, step, kind):
    assert lab.delegate({"say": "Working."}, step).error.kind == kind


def test_changes_without_an_answer_are_completed(lab):
    lab.repository(old="1\n2\n", gone="x\n")
    (lab.workspace / "mine").write_text("before the run\n")
    run = lab.delegate({"write": "old", "text": "1\n3\n4\n"}, {"write": "sub/new", "text": "a\n"}, {"delete": "gone"})
    assert (run.status, run.summary, run.tool_calls) == ("completed", None, {"edit": 3})
    assert [tuple(change.model_dump().values()) for change in run.changes] == [
        ("gone", "deleted", 0, 1),
        ("old", "modified", 2, 1),
        ("sub/new", "added", 1, 0),
    ]


def test_the_state_folder_is_not_a_change(lab, monkeypatch):
    monkeypatch.setenv("ACP_BROKER_HOME", str(lab.workspace / "state"))
    assert lab.delegate({"say": "Hi"}).changes == []


@pytest.mark.anyio
async def test_a_long_answer_keeps_head_and_tail_and_can_be_read_whole(lab):
    agent = lab.agent({"say": "START "}, {"say": "é🎉x", "repeat": 3000}, {"say": " END"})
    async with Broker() as broker:
        run = await broker.delegate("Go", agent=agent, max_summary_chars=300)
        pages, cursor = [], 0
        while cursor is not None:
            page = await broker.transcript(run.id, part="answer", cursor=cursor, limit=1000)
            pages.append(page.text)
            cursor = page.next_cursor
    assert (len(run.summary), run.summary_truncated) == (300, True)
    assert run.summary.startswith("START é")
    assert run.summary.endswith("x END")
    assert f'transcript("{run.id}", part="answer")' in run.summary
    assert "".join(pages) == "START " + "é🎉x" * 3000 + " END"


@pytest.mark.parametrize("limit", [1, 2, 10, 11])
def test_a_tiny_cap_holds(lab, limit):
    run = lab.delegate({"say": "0123456789a"}, max_summary_chars=limit)
    assert (len(run.summary), run.summary_truncated) == (limit, limit < 11)


def test_a_run_stays_small_whatever_the_agent_did(lab):
    denied = [{"run": f"deploy{number} " + "x" * 5000, "ask": True} for number in range(30)]
    run = lab.delegate(*denied, {"run": "seq 300 | xargs touch"}, {"say": "y" * 100_000}, goal="g" * 100_000)
    assert run.omitted == {"changes": 100, "denied": 10}
    assert "characters left out" in run.goal
    assert len(run.model_dump_json()) < 32_000


def test_usage_is_what_the_agent_reported_or_null(lab):
    run = lab.delegate({"usage": {"input": 100, "output": 20, "cached_read": 5}, "cost": 0.25}, {"say": "Hi"})
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cached_read_tokens) == (100, 20, 5)
    assert (run.usage.cached_write_tokens, run.usage.cost_usd) == (None, 0.25)
    assert lab.delegate({"say": "Hi"}).usage is None


def test_the_brief_has_the_goal_as_text_and_the_bounds(lab):
    agent = lab.agent({"say": "Hi"}, models=["small", "large"])
    run = acp_broker.delegate("/logout", agent=agent, context="Some background", allow_commands=["pytest *"])
    (prompt,) = lab.prompts(agent)
    assert not prompt.startswith("/")
    assert all(part in prompt for part in ("/logout", "Some background", "`pytest *`", str(lab.workspace), "30m"))
    assert run.model == "small"


def test_the_transcript_is_versioned_json_lines(lab):
    run = lab.delegate("narrates_with_message_ids")
    header, *entries = map(json.loads, Path(run.transcript).read_text().splitlines())
    assert header == {"type": "transcript", "version": 1, "run": run.id}
    assert {entry["type"] for entry in entries} == {
        "status",
        "sent",
        "received",
        "prompt",
        "message",
        "thought",
        "tool",
    }


def test_narration_is_no_answer(lab):
    run = lab.delegate({"say": "Let me look."}, {"tool": "Read a", "kind": "read"})
    assert (run.status, run.error.kind) == ("failed", "empty")


def test_other_peoples_edits_do_not_complete_a_reader(lab):
    assert lab.delegate({"touch": "saved-by-the-user"}, access="read").status == "failed"


def test_an_endless_answer_does_not_fill_the_disk(lab):
    lab.configure(limits={"max_transcript_bytes": 5000})
    run = lab.delegate({"say": "START"}, {"say": "x" * 100_000, "repeat": 200}, {"say": "END"})
    assert (run.summary[:5], run.summary[-3:]) == ("START", "END")
    assert Path(run.transcript).with_name("answer.txt").stat().st_size <= 8 << 20


def test_a_request_without_a_tool_call_ends_the_narration_too(lab):
    request = {"request": "session/request_permission", "params": {"toolCall": {"toolCallId": "x"}, "options": []}}
    assert lab.delegate({"say": "Next step."}, request, {"say": "Done."}).summary == "Done."
