"""The tools, driven by the official SDK's client. The server is in this process, which spares each test its start."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, types

from acp_broker import Broker
from acp_broker.contract.run import Run
from acp_broker.interfaces.mcp import advice, replies, server, waiting
from acp_broker.interfaces.mcp.backend import Door
from acp_broker.interfaces.mcp.host import Host
from acp_broker.support.concurrency import background
from tests.support import until, until_status

pytestmark = pytest.mark.anyio

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])
GATED = ({"touch": "ready"}, {"tool": "Thinking hard", "during": [{"wait_for_file": "go"}]}, {"say": "Done."})
RISKY = {"run": "truncate -s0 made", "ask": True, "allowed": [{"say": "Allowed."}], "denied": [{"say": "Denied."}]}


@asynccontextmanager
async def host(ceiling=None, **options):
    async with (
        Broker(access="edit", **(ceiling or {})) as broker,
        background() as tasks,
        Client(server.make_server(Host(broker, tasks)), **options) as client,
    ):
        client.broker = broker
        yield client


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert result.content[0].text.endswith(f"Next: {result.structured_content['next']}")
    return result.structured_content


async def one(client, tool, **arguments):
    (run,) = (await use(client, tool, **arguments))["runs"]
    return run


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


def tokens(value):
    """Prose and JSON take about 4 bytes a token."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode()) / 3


def answering(asked, action, reply=None):
    async def elicit(_, params):
        asked.append(params)
        return types.ElicitResult(action=action, content=reply and {"reply": reply})

    return elicit


@pytest.mark.parametrize("count", [1, 8, 200])
async def test_the_tools_name_the_agents_within_1500_tokens(lab, count):
    agents = {f"expert{number}": {"command": ["sh"], "description": "Finds flaws. " * 20} for number in range(count)}
    lab.configure(agents=agents, default_agent=f"expert{count - 1}")
    async with host() as client:
        tools = (await client.list_tools()).tools
    assert (
        tokens([{"name": t.name, "description": t.description, "input_schema": t.input_schema} for t in tools]) < 1500
    )
    assert f"expert{count - 1} (default)" in tools[0].description
    assert ("Finds flaws" in tools[0].description) == (count < 200)
    assert "stands alone" in tools[0].description


async def test_both_forms_carry_the_result_and_none_of_the_work(lab):
    lab.repository()
    agent = lab.agent({"tool": "Look", "output": "noise"}, {"write": "a.txt", "text": "one\n"}, {"say": "Written."})
    async with host() as client:
        result = await client.call_tool("delegate", {"goal": "Write", "agent": agent, "label": "x", "cwd": None})
        (run,) = result.structured_content["runs"]
        assert (run["status"], run["summary"], run["changes"]) == ("completed", "Written.", "a.txt (added +1 -0)")
        assert all(part in result.content[0].text for part in (run["id"], "completed", "Written.", "Next: "))
        assert "noise" not in result.model_dump_json()
        assert "+one" in (await use(client, "read", id=run["id"], part="diff"))["text"]
        assert "Look" in (await use(client, "read", id=run["id"], part="log"))["text"]
        assert (await one(client, "status"))["id"] == run["id"]


async def test_a_long_answer_is_cut_and_can_be_read_in_pages(lab):
    answer = "start " + "é\x01" * 12_000 + " end"
    agent = lab.agent({"say": answer})
    async with host() as client:
        result = await use(client, "delegate", goal="Talk", agent=agent)
        (run,) = result["runs"]
        assert (run["summary"][:5], run["summary"][-3:], run["summary_truncated"]) == ("start", "end", True)
        assert "`read`" in result["next"]
        pages = [await use(client, "read", id=run["id"], limit=1 << 20)]
        while pages[-1]["next_cursor"]:
            pages.append(await use(client, "read", id=run["id"], cursor=pages[-1]["next_cursor"]))
    assert "".join(page["text"] for page in pages) == answer
    assert max(map(tokens, pages)) < 10_000


@pytest.mark.parametrize("filler", ["word ", "字", '"\x01'])
@pytest.mark.parametrize("count", [1, 5, replies.MAX_RUNS])
def test_replies_are_bounded_however_much_the_runs_did(filler, count):
    long = filler * 2000
    fields = {
        "agent": long[:200],
        "goal": long,
        "status": "blocked",
        "summary": long,
        "output": {"text": long},
        "error": {"kind": "conflict", "message": long, "hint": long},
        "changes": [{"path": long, "kind": "added", "added": 1, "removed": 0}] * 200,
        "denied": [{"kind": "execute", "title": long, "reason": long, "allow_commands": [long]}] * 20,
        "workspace": {"path": long, "branch": "branch", "merged": False, "conflicts": [long] * 50},
    }
    runs = [Run(id=f"run{number:05}", created_at=0, transcript="", **fields) for number in range(count)]
    result = replies.of_runs(runs, advice.next_step(runs, False, lambda _: False))
    assert max(tokens(result.content[0].text), tokens(result.structured_content)) < min(1200 * count, 8000)
    for run, told in zip(runs, result.structured_content["runs"], strict=True):
        assert (told["id"], told["status"], told["summary"][0]) == (run.id, "blocked", filler[0])
        assert told["error"]
        assert run.id in result.content[0].text


async def test_a_batch_shares_fields_and_what_does_not_fit_comes_with_the_next_wait(lab, monkeypatch):
    monkeypatch.setattr(replies, "MAX_RUNS", 2)
    tasks = [{"goal": f"Part {number}"} for number in range(3)]
    agent = lab.agent({"say": "Done."})
    async with host() as client:
        first = await use(client, "delegate", tasks=tasks, agent=agent, access="read")
        assert "1 more runs" in first["next"]
        assert [run["goal"] for run in first["runs"]] == ["Part 0", "Part 1"]
        assert (await one(client, "wait"))["id"] not in str(first)
        assert (await use(client, "wait"))["runs"] == []


@pytest.mark.parametrize(("name", "is_patient"), [("claude-code", True), ("codex-mcp-client", True), ("other", False)])
async def test_a_call_reports_progress_and_ends_inside_its_hosts_limit(lab, monkeypatch, name, is_patient):
    assert (server.USUAL_PATIENCE, server.PATIENCE.get(name)) == (50, 280 if is_patient else None)
    monkeypatch.setattr(server, "USUAL_PATIENCE", 0.05)
    monkeypatch.setattr(waiting, "PROGRESS_INTERVAL", 0.06)

    async def release(progress, total, message):
        if "Thinking hard" in message:
            (lab.workspace / "go").touch()

    agent = lab.agent(*GATED)
    async with host(client_info=types.Implementation(name=name, version="1")) as client:
        result = await client.call_tool("delegate", {"goal": "Go", "agent": agent}, None, release)
    assert (result.structured_content["runs"][0]["status"] == "completed") == is_patient
    assert ("Still running" in result.content[0].text) != is_patient


@both_eras
async def test_a_call_that_is_given_up_and_sent_again_starts_nothing_but_a_later_repeat_does(lab, mode):
    task = {"goal": "Go", "agent": lab.agent(*GATED)}
    async with host(mode=mode) as client:
        async with background() as tasks:
            tasks.start_soon(client.call_tool, "delegate", task)
            await until((lab.workspace / "ready").exists)
        early = await use(client, "delegate", **task, wait=False)
        assert early["runs"][0]["status"] == "running"
        assert "nothing new was started" in early["next"]
        (lab.workspace / "go").touch()
        await client.broker.idle()
        first = await one(client, "delegate", **task)
        assert (first["id"], first["status"]) == (early["runs"][0]["id"], "completed")
        assert len(lab.prompts(task["agent"])) == 1
        assert (await one(client, "delegate", **task))["id"] != first["id"]


async def test_steer_cancel_resume_and_apply(lab):
    lab.repository()
    first = [{"touch": str(lab.root / "ready")}, {"wait_for_steer": True}, {"write": "a", "text": "{steer}"}]
    turns = [{"steps": [*first, {"touch": str(lab.root / "steered")}, {"hang": True}]}]
    turns.append({"match": "Finish", "steps": [{"say": "Finished."}]})
    agent = lab.agent(turns=turns, steering=True, history=str(lab.folder("history")))
    async with host() as client:
        run = await one(client, "delegate", goal="Go", agent=agent, workspace="worktree", wait=False)
        await until((lab.root / "ready").exists)
        assert (await use(client, "steer", id=run["id"], text="Use tabs"))["delivery"] == "injected"
        await until((lab.root / "steered").exists)
        assert "Still running" in (await use(client, "wait", ids=[run["id"]], timeout=0))["next"]
        assert (await one(client, "cancel", id=run["id"]))["status"] == "cancelled"
        resumed = await use(client, "resume", id=run["id"], text="Finish")
        assert resumed["runs"][0]["summary"] == "Finished."
        assert "`apply`" in resumed["next"]
        await use(client, "apply", id=resumed["runs"][0]["id"])
    assert "Use tabs" in (lab.workspace / "a").read_text()


async def test_errors_are_tool_errors_with_the_cause_and_the_model_cannot_raise_the_ceiling(lab):
    lab.configure(defaults={"allow_commands": ["pytest *"]}, default_agent=lab.agent({"say": "Done."}))
    async with host() as client:
        for cause, arguments in {
            "goal: is required": {"goal": None},
            "did you mean 'timeout'": {"timeuot": 1},
            "wait: should be": {"wait": "no"},
            "either goal or tasks": {"tasks": [{"goal": "Go"}]},
            "tasks[1].agent": {"goal": None, "tasks": [{"goal": "Go"}, {"goal": "Go", "agent": "nobody"}]},
            "access: full is more": {"access": "full"},
            "allow_commands": {"allow_commands": ["make *"]},
            "setup: the caller may not": {"setup": "make"},
            "outside the caller's": {"cwd": str(lab.root)},
            "may not outlive": {"detach": True},
        }.items():
            assert cause in await refusal(client, "delegate", **{"goal": "Go", **arguments})
        assert "nothing" in await refusal(client, "status", id="nothing")
        assert "did you mean 'delegate'" in await refusal(client, "delegat")
        assert (await use(client, "status"))["runs"] == []


@both_eras
async def test_the_hosts_roots_are_the_ceiling_unless_a_flag_names_others(lab, mode):
    project, flagged = lab.folder("the project"), lab.folder("flagged")
    task = {"goal": "Go", "agent": lab.agent({"say": "{cwd}"})}

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=project.as_uri())])

    for ceiling, inside, outside in ((None, project, lab.workspace), ({"roots": [flagged]}, flagged, project)):
        async with host(ceiling, mode=mode, list_roots_callback=roots) as client:
            assert (await one(client, "delegate", **task))["summary"] == str(inside)
            assert "outside" in await refusal(client, "delegate", **task, cwd=str(outside))


@both_eras
@pytest.mark.parametrize(("action", "reply"), [("accept", "allow"), ("decline", None)])
async def test_a_permission_goes_to_the_user_who_may_pass_the_ceiling(lab, mode, action, reply):
    asked = []
    agent = lab.agent(RISKY)
    async with host(mode=mode, elicitation_callback=answering(asked, action, reply)) as client:
        run = await one(client, "delegate", goal="Go", agent=agent)
    assert run["summary"] == ("Allowed." if reply else "Denied.")
    (form,) = asked
    assert all(part in form.message for part in (run["id"], "truncate -s0 made"))
    assert form.requested_schema["properties"]["reply"]["enum"] == ["allow", "allow_for_run", "deny"]


@both_eras
async def test_more_questions_than_a_host_takes_in_one_call_are_all_put(lab, mode):
    asked = []
    agent = lab.agent(*[{"question": "Colour?", "choices": ["red", "blue"]}] * 12, {"say": "{answer}"})
    async with host(mode=mode, elicitation_callback=answering(asked, "accept", "blue")) as client:
        run = await one(client, "delegate", goal="Go", agent=agent)
        while run["status"] != "completed":
            run = await one(client, "wait")
    assert (run["summary"], len(asked)) == ("blue", 12)


async def test_the_user_may_take_longer_than_a_call_lasts(lab):
    asked, decided = anyio.Event(), anyio.Event()

    async def elicit(*_):
        asked.set()
        await decided.wait()
        return types.ElicitResult(action="accept", content={"reply": "allow"})

    agent = lab.agent(RISKY)
    async with host(mode="legacy", elicitation_callback=elicit) as client:
        await use(client, "delegate", goal="Go", agent=agent, wait=False)
        await asked.wait()
        assert "is for the user" in (await use(client, "wait", timeout=0.05))["next"]
        decided.set()
        assert (await one(client, "wait"))["summary"] == "Allowed."


async def test_without_elicitation_nobody_is_asked_and_a_models_answer_stays_under_the_ceiling(lab):
    agent = lab.agent(RISKY)
    async with host() as client:
        assert "truncate -s0 made" in (await one(client, "delegate", goal="Go", agent=agent))["denied"]
        asking = await use(client, "delegate", goal="Go", agent=agent, ask=True)
        (run,) = asking["runs"]
        assert "truncate -s0 made" in run["question"]
        assert "Call `answer`" in asking["next"]
        assert "more than the caller may allow" in await refusal(client, "answer", id=run["id"], reply="allow")
        await use(client, "answer", id=run["id"], reply="deny")
        assert (await one(client, "wait"))["summary"] == "Denied."


async def test_an_orchestrator_is_prompted_with_just_the_results_that_no_reply_gave_it(lab):
    first = [{"touch": "led"}, {"wait_for_file": "end"}, {"say": "Delegated."}]
    lead = lab.agent(turns=[{"steps": first}, {"steps": [{"say": "{prompt}"}]}])
    quick, slow = lab.agent({"say": "Quick."}), lab.agent(*GATED)
    async with Broker() as broker:
        stranger = await broker.delegate("Other", agent=quick)
        handle = await broker.spawn("Lead", agent=lead, role="orchestrator")
        await until((lab.workspace / "led").exists)
        async with Client(server.make_server(Door(lab.state / "runs" / handle.id / "door" / "socket"))) as client:
            assert "more than the caller has" in await refusal(
                client, "delegate", goal="Go", agent=quick, access="full"
            )
            await refusal(client, "status", id=stranger.id)
            assert (await one(client, "delegate", goal="Go", agent=quick))["summary"] == "Quick."
            started = await use(client, "delegate", goal="Go", agent=slow, wait=False)
            assert "end your turn and you will be prompted" in started["next"]
            (lab.workspace / "go").touch()
            await broker.wait([started["runs"][0]["id"]])
            (lab.workspace / "end").touch()
            run = await until_status(handle, lambda run: run.is_final)
            assert "does not answer" in await refusal(client, "status")
    assert "Done." in run.summary
    assert "Quick." not in run.summary


async def test_a_null_in_a_task_leaves_the_shared_field_in_force(lab):
    lab.configure(default_agent=lab.agent({"say": "Another agent."}))
    agent, tasks = lab.agent({"say": "Done."}), [{"goal": "Go", "agent": None, "name": None, "after": None}]
    async with host() as client:
        assert (await one(client, "delegate", tasks=tasks, agent=agent))["agent"] == agent


async def test_tasks_that_come_after_others_make_a_plan(lab):
    first, echo = lab.agent({"say": "The first result."}), lab.agent({"say": "{prompt}"})
    tasks = [{"goal": "Two", "agent": echo, "after": ["one"]}, {"goal": "One", "agent": first, "name": "one"}]
    async with host() as client:
        assert "The first result." in (await use(client, "delegate", tasks=tasks))["runs"][0]["summary"]
        assert "no task 'one'" in await refusal(client, "delegate", tasks=tasks[:1])


async def test_undo(lab):
    agent = lab.agent({"write": "made"}, {"say": "Done."})
    async with host() as client:
        run = await one(client, "delegate", goal="Go", agent=agent)
        assert ((await one(client, "undo", id=run["id"]))["undone"], (lab.workspace / "made").exists()) == (True, False)
