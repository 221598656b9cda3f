"""A lead's children in an editor: how they show, ask, stop and report."""

import json
import re
import time
from functools import partial

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

from acp_broker import Refused
from acp_broker.broker.remote import call_broker
from acp_broker.interfaces.editor.turns import DOUBT_SECONDS
from tests.interop.editor import ECHO, SUBAGENTS, Editor, gate
from tests.interop.schema import official_schema
from tests.support import wait_until


@pytest.fixture
def open_editor(lab):
    """Opens editors, and afterwards holds all that was sent to either side to the schema, if that is installed."""
    editors = []

    def open_editor(*arguments, **options):
        editors.append(Editor(lab, *arguments, **options))
        return editors[-1]

    yield open_editor
    try:
        schema = official_schema()
    except pytest.skip.Exception:
        return
    for editor in editors:
        assert schema.conversation_faults(list(editor.wire), "agent") == []
        assert [fault for frame in lab.received(editor.lead) for fault in schema.faults(frame, "client")] == []


@pytest.fixture
def wait_as_lead():
    def wait_as_lead(editor, run_id):
        waiting = portal.start_task_soon(partial(editor.knock, "wait", ids=[run_id]))
        # Calls are served in order, so the wait has begun once a later one has come back.
        portal.call(anyio.wait_all_tasks_blocked)
        editor.status(run_id)
        return waiting

    with start_blocking_portal() as portal:
        yield wait_as_lead
        portal.call(portal.stop, True)


def started(reply):
    return re.search(r"Started \S+ \[(\w+)\]", reply)[1]


def test_a_child_is_a_tool_call_and_its_permissions_go_to_the_person(lab, open_editor, wait_as_lead):
    commands = [{"run": f"truncate -s0 {name}", "ask": True} for name in ("allowed", "cancelled", "failed", "odd")]
    child = lab.agent(*commands, {"write": "../far", "text": "new\n", "ask": True}, {"say": "Did it."})
    editor = open_editor(lab.agent({"hang": True}))
    editor.prompt("Go")
    run_id = editor.spawn(child)
    waiting = wait_as_lead(editor, run_id)

    request = editor.request("session/request_permission")
    assert request["params"]["toolCall"]["title"].startswith(f"{child} [{run_id}] asks: truncate -s0 allowed")
    with pytest.raises(Refused, match="more than the caller may allow"):
        editor.as_lead("answer", id=run_id, reply="allow")
    editor.choose(request, "allow")
    editor.post(id=editor.request("session/request_permission")["id"], result={"outcome": {"outcome": "cancelled"}})
    editor.post(id=editor.request("session/request_permission")["id"], error={"code": -32603, "message": "No"})
    editor.choose(editor.request("session/request_permission"), "yes")
    request = editor.request("session/request_permission")
    assert "+new" in request["params"]["toolCall"]["content"][0]["content"]["text"]
    editor.as_lead("answer", id=run_id, reply="deny")
    assert editor.notification("$/cancel_request") == {"requestId": request["id"]}

    assert len(waiting.result()["runs"][0]["denied"]) == 4
    assert [path.name for path in lab.workspace.iterdir()] == ["allowed"]
    updates = wait_until(lambda: [each for each in editor.updates("tool_call_update") if "Did it." in json.dumps(each)])
    assert updates[0]["toolCallId"] == editor.updates("tool_call")[0]["toolCallId"]
    assert any("now: " in json.dumps(update) for update in editor.updates("tool_call_update"))
    assert editor.updates("subagent_update") == []


def test_a_child_is_a_subagent_where_the_editor_has_them(lab, open_editor):
    steps = [{"think": "Hm"}, {"plan": ["Look"]}, {"tool": "Look"}, {"question": "Which?"}, {"say": "It is {answer}."}]
    child, crashing = lab.agent(*steps, {"hang": True}), lab.agent({"crash": 1})
    editor = open_editor(lab.agent(turns=[ECHO]), offers={**SUBAGENTS, "elicitation": {"form": {}}})
    run_id = editor.spawn(child)
    request = editor.request("elicitation/create")
    session = editor.updates("subagent_update")[0]["sessionId"]
    assert (request["params"]["sessionId"], run_id in request["params"]["message"]) == (session, True)
    editor.post(id=request["id"], result={"action": "accept", "content": {"reply": "blue"}})
    wait_until(lambda: "It is blue." in json.dumps(editor.updates("agent_message_chunk", session)))
    assert all(
        editor.updates(kind, session) for kind in ("session_message", "agent_thought_chunk", "tool_call", "plan")
    )
    assert editor.error("session/prompt", sessionId=session, prompt=[])["code"] == -32602

    def states():
        return [update["state"] for update in editor.updates("subagent_update") if "state" in update]

    editor.cancel(session)
    wait_until(lambda: states()[-1] == {"state": "idle", "stopReason": "cancelled"})
    assert [state["state"] for state in states()] == ["running", "requires_action", "running", "idle"]
    assert lab.prompts(editor.lead) == []
    editor.spawn(crashing)
    wait_until(lambda: states()[-1].get("stopReason") == "error")


def test_a_grandchild_shows_under_its_parent_and_asks_the_person(lab, open_editor):
    parent, grandchild = (
        lab.agent({"touch": "ready"}, {"hang": True}),
        lab.agent({"run": "truncate -s0 x", "ask": True}),
    )
    editor = open_editor(lab.agent(turns=[ECHO]), offers=SUBAGENTS)
    door = lab.state / "runs" / editor.spawn(parent, role="orchestrator") / "door" / "socket"
    wait_until((lab.workspace / "ready").exists)
    anyio.run(call_broker, door, "spawn", {"goal": "Go", "agent": grandchild})
    asker = editor.request("session/request_permission")["params"]["sessionId"]
    (child,) = {update["sessionId"] for update in editor.updates("subagent_update")}
    assert editor.updates("subagent_update", child)[0]["sessionId"] == asker


def test_the_tasks_of_a_plan_are_children_like_any_other(lab, open_editor):
    first, second = (
        lab.agent({"say": "Looked."}),
        lab.agent({"run": "truncate -s0 x", "ask": True}, {"say": "Made it."}),
    )
    editor = open_editor(lab.agent(turns=[ECHO, ECHO]))
    tasks = {"a": {"goal": "Look", "agent": first}, "b": {"goal": "Make", "agent": second, "after": ["a"]}}
    editor.as_lead("run_plan", tasks=tasks, wait=False)
    editor.choose(editor.request("session/request_permission"), "allow")
    wait_until(lambda: "Looked." in editor.said and "Made it." in editor.said)
    assert (lab.workspace / "x").exists()


def test_without_forms_a_choice_is_offered_and_an_open_question_goes_to_the_lead(lab, open_editor):
    child = lab.agent({"question": "Which?", "choices": ["red", "blue"]}, {"question": "Why {answer}?"}, {"say": "Ok"})
    editor = open_editor(lab.agent(turns=[ECHO]))
    editor.spawn(child)
    editor.choose(editor.request("session/request_permission"), "blue")
    wait_until(lambda: "It asks: Why blue?" in editor.said)
    assert "Why blue?" in editor.updates("tool_call")[-1]["title"]


def test_stop_cancels_what_the_lead_waits_on_and_closing_the_rest(lab, open_editor, wait_as_lead):
    child = lab.agent({"hang": True})
    editor = open_editor(lab.agent(turns=[{"steps": [{"hang": True}]}, ECHO]))
    prompt = editor.prompt("Go")
    awaited, background = editor.spawn(child, access="read"), editor.spawn(child, access="read")
    waiting = wait_as_lead(editor, awaited)
    editor.cancel()
    assert editor.stop_reason(prompt) == "cancelled"
    assert waiting.result()["runs"][0]["status"] == "cancelled"
    wait_until(lambda: any(update["status"] == "failed" for update in editor.updates("tool_call_update")))
    assert f"Run {awaited} ({child}) is cancelled" in editor.ask("Next")
    assert len(lab.prompts(editor.lead)) == 2
    assert editor.status(background) == "running"
    editor.call("session/close", sessionId=editor.session)
    assert lab.cli_json("status", background)["status"] == "cancelled"


def test_asking_for_progress_stops_nothing_though_the_editor_cancels_first(lab, open_editor, wait_as_lead):
    child = lab.agent(gate(lab, "finish"), {"say": "Found."})
    editor = open_editor(lab.agent(gate(lab, "go"), {"say": "All done."}))
    prompt = editor.prompt("Go")
    run_id = editor.spawn(child)
    waiting = wait_as_lead(editor, run_id)
    assert run_id in editor.ask("/runs")
    for count, text in enumerate(("?", "/runs"), 2):
        editor.cancel()
        assert editor.stop_reason(prompt) == "cancelled"
        prompt = editor.prompt(text)
        wait_until(lambda count=count: editor.said.count(run_id) == count)
    time.sleep(DOUBT_SECONDS * 1.2)
    (lab.root / "finish").touch()
    assert waiting.result()["runs"][0]["status"] == "completed"
    assert not editor.is_answered(prompt)
    (lab.root / "go").touch()
    assert editor.stop_reason(prompt) == "end_turn"
    assert editor.said.endswith("All done.")
    assert [frame["method"] for frame in lab.received(editor.lead)][2:] == ["session/prompt"]


def test_news_gets_a_turn_and_a_prompt_waits_behind_it(lab, open_editor):
    child = lab.agent({"say": "Found it."})
    news = {"match": "Found it.", "steps": [{"say": "Reading. "}, gate(lab, "go"), {"say": "Read. "}]}
    editor = open_editor(lab.agent(turns=[news, {"steps": [{"say": "{prompt}"}], "match": "Mine"}]))
    started(editor.ask(f"/delegate -a {child} Find it"))
    wait_until(lambda: "Reading." in editor.said)
    prompt = editor.prompt("Mine")
    assert "completed" in editor.ask("/runs")
    (lab.root / "go").touch()
    assert editor.stop_reason(prompt) == "end_turn"
    assert editor.said.endswith("Read. Mine")
    assert "Find it" in lab.prompts(child)[0]


def test_a_stopped_turn_of_news_loses_neither_the_news_nor_the_prompt_behind_it(lab, open_editor):
    child = lab.agent({"say": "Found it."})
    editor = open_editor(lab.agent(turns=[{"steps": [{"say": "Reading."}, {"hang": True}]}, ECHO]))
    editor.spawn(child)
    wait_until(lambda: "Reading." in editor.said)
    prompt = editor.prompt("Earlier")
    editor.cancel()
    assert editor.stop_reason(prompt) == "cancelled"
    assert re.fullmatch(r"Later.*Earlier.*Found it.*", editor.ask("Later"), re.DOTALL)


def test_commands_direct_children(lab, open_editor):
    turns = [{"steps": [{"touch": "ready"}, {"wait_for_steer": True}]}, {"steps": [{"touch": "next"}, {"hang": True}]}]
    child = lab.agent(turns=turns, steering=True)
    editor = open_editor(lab.agent(turns=[ECHO]))
    assert "no runs" in editor.ask("/runs")
    assert "no run is live" in editor.ask("/steer Left")
    assert "there is no agent 'nobody'" in editor.ask("/delegate -a nobody Go")
    run_id = started(editor.ask(f"/delegate -a {child} Go"))
    wait_until((lab.workspace / "ready").exists)
    assert "queued" in editor.ask(f"/queue {run_id} Then this")
    assert "injected" in editor.ask("/steer Go left")
    wait_until((lab.workspace / "next").exists)
    assert "Then this" in lab.prompts(child)[1]
    assert "has no run 'other'" in editor.ask("/cancel-run other")
    assert "is cancelled" in editor.ask(f"/cancel-run {run_id}")
    assert lab.prompts(editor.lead) == []


def test_hermes_gets_background_results_and_failures_in_the_text_of_its_one_turn(lab, open_editor):
    child = lab.agent(gate(lab, "finish"), {"say": "Found it."})
    turns = [{"steps": [{"say": "Delegated."}]}, {"steps": [{"say": "{prompt}"}, {"stop": "max_tokens"}]}]
    editor = open_editor(lab.agent(turns=turns), name="hermes-agent")
    editor.spawn(child)
    prompt = editor.prompt("Go")
    wait_until(lambda: editor.said)
    (lab.root / "finish").touch()
    assert editor.stop_reason(prompt) == "max_tokens"
    assert re.search("Found it.*ended early: max_tokens", editor.said, re.DOTALL)
