import time

import anyio
import pytest

from acp_broker import Broker, InvalidInput
from tests.support import until, until_status, wait_until

pytestmark = pytest.mark.anyio

ECHO = {"steps": [{"say": "Prompted again: {prompt}"}]}
GATED_TOOL = {"tool": "Build", "during": [{"touch": "ready"}, {"wait_for_file": "go"}]}


async def started(broker, lab, agent, **fields):
    handle = await broker.spawn("The goal", agent=agent, **fields)
    await until((lab.workspace / "ready").exists)
    return handle


def deliveries(run):
    return [steer.delivery for steer in run.steers]


async def test_auto_uses_the_agents_own_channel(lab):
    agent = lab.agent("steer_injected")
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        assert await handle.steer("Use tabs") == "injected"
        run = await handle.wait()
    assert run.summary.endswith("Use tabs")
    assert (deliveries(run), len(lab.prompts(agent))) == (["injected"], 1)


async def test_auto_without_a_channel_lets_the_tool_end_and_restates_everything(lab):
    agent = lab.agent(turns=[{"steps": [{"say": "Building."}, GATED_TOOL, {"hang": True}]}, ECHO])
    async with Broker() as broker, anyio.create_task_group() as tasks:
        handle = await started(broker, lab, agent)
        await until_status(handle, lambda run: run.activity.tool)
        tasks.start_soon(handle.steer, "Use tabs")
        await until_status(handle, lambda run: deliveries(run) == ["pending"])
        (lab.workspace / "go").touch()
        run = await handle.wait()
    assert (run.status, deliveries(run)) == ("completed", ["reprompted"])
    assert all(part in run.summary for part in ("The goal", "Build (completed)", "Building.", "Use tabs"))


async def test_auto_waits_for_a_tool_only_so_long(lab, monkeypatch):
    monkeypatch.setattr("acp_broker.runs.conversation.TOOL_PATIENCE", 0.1)
    agent = lab.agent(turns=[{"steps": [GATED_TOOL]}, ECHO])
    async with Broker() as broker:
        assert await (await started(broker, lab, agent)).steer("Stop building") == "reprompted"


async def test_interrupt_cancels_at_once_even_with_a_channel(lab):
    agent = lab.agent(turns=[{"steps": [GATED_TOOL]}, ECHO], steering=True)
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        assert await handle.steer("Stop building", "interrupt") == "reprompted"
        assert "Stop building" in (await handle.wait()).summary


async def test_queue_waits_for_the_turn_to_end(lab):
    usage = {"usage": {"input": 10, "output": 1}}
    agent = lab.agent(turns=[{"steps": [GATED_TOOL, usage]}, {"steps": [usage, *ECHO["steps"]]}], steering=True)
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        assert await handle.steer("Then the docs", "queue") == "queued"
        (lab.workspace / "go").touch()
        run = await handle.wait()
    assert run.summary.endswith("Then the docs")
    assert (deliveries(run), run.usage.input_tokens) == (["queued"], 20)
    assert "session/cancel" not in [frame.get("method") for frame in lab.received(agent)]


async def test_fast_steers_are_joined_in_order(lab):
    wait = {"wait_for_steer": True}
    agent = lab.agent({"touch": "ready"}, wait, wait, {"say": "Done."}, steering=True)
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        began = time.monotonic()
        await handle.steer("one")
        async with anyio.create_task_group() as tasks:
            for text in ("two", "three", "four"):
                tasks.start_soon(handle.steer, text)
        assert time.monotonic() - began >= 2
        assert deliveries(await handle.wait()) == ["injected"] * 4
    first, second = lab.prompts(agent, "_session/steering")
    assert (first.split()[-1], second.split()[-3:]) == ("one", ["two", "three", "four"])


async def test_a_turn_that_ends_as_the_steer_arrives(lab):
    agent = lab.agent("turn_ends_as_steer_arrives")
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        assert await handle.steer("Use tabs") == "reprompted"
        assert (await handle.wait()).summary.endswith("Use tabs")
        assert await handle.steer("Too late") == "undelivered"


@pytest.mark.parametrize("steering", [True, False])
async def test_steers_at_any_moment_reach_the_agent_or_say_that_they_did_not(lab, steering):
    agents = [lab.agent({"sleep": 0.03}, {"say": "Done."}, steering=steering) for _ in range(8)]
    async with Broker() as broker:
        for number, agent in enumerate(agents):
            handle = await broker.spawn("Go", agent=agent)
            await anyio.sleep(0.015 * number)
            delivery = await handle.steer("Use tabs")
            assert (await handle.wait()).status == "completed"
            channel = "_session/steering" if delivery == "injected" else "session/prompt"
            assert ("Use tabs" in "".join(lab.prompts(agent, channel))) == (delivery != "undelivered")


async def test_an_injected_steer_is_repeated_when_a_denial_ends_the_turn(lab):
    denied = {"run": "deploy", "ask": True, "denied": [{"stop": "cancelled"}]}
    agent = lab.agent(turns=[{"steps": [GATED_TOOL, denied]}, ECHO], steering=True, cancel_waits_for_answer=True)
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        assert await handle.steer("Use tabs") == "injected"
        (lab.workspace / "go").touch()
        run = await handle.wait()
    assert all(part in run.summary for part in ("Use tabs", "deploy"))


@pytest.mark.parametrize("ending", ["steer", "cancel"])
async def test_a_request_that_crosses_a_steer_or_a_cancel_is_settled(lab, ending):
    """The agent asks only once it has been told to cancel, and then cancels only once it has its answer."""
    steps = [{"touch": "ready"}, {"wait_for_file": "go"}, {"write": "a", "ask": True}, {"stop": "cancelled"}]
    agent = lab.agent(turns=[{"steps": steps}, ECHO], ignore_cancel=True)
    async with Broker() as broker, anyio.create_task_group() as tasks:
        handle = await started(broker, lab, agent)
        tasks.start_soon(*((handle.steer, "Use tabs") if ending == "steer" else (handle.cancel,)))
        await until(lambda: "session/cancel" in [frame.get("method") for frame in lab.received(agent)])
        (lab.workspace / "go").touch()
        run = await handle.wait()
    assert {"outcome": {"outcome": "cancelled"}} in [frame.get("result") for frame in lab.received(agent)]
    assert not (lab.workspace / "a").exists()
    assert run.summary.endswith("Use tabs") if ending == "steer" else run.status == "cancelled"


@pytest.mark.parametrize("mode", ["auto", "queue"])
async def test_a_steer_that_the_model_never_saw_ends_undelivered(lab, mode):
    agent = lab.agent(GATED_TOOL, steering=True)
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        await until_status(handle, lambda run: run.activity.tool)
        await handle.steer("Use tabs", mode)
        assert deliveries(await handle.cancel()) == ["undelivered"]


async def test_a_steer_to_a_queued_run_joins_its_first_prompt(lab):
    lab.configure(limits={"max_concurrent": 1})
    blocker, agent = lab.agent("waits_for_gate"), lab.agent({"say": "{prompt}"})
    async with Broker() as broker:
        await started(broker, lab, blocker)
        handle = await broker.spawn("Go", agent=agent, access="read")
        assert await handle.steer("Use tabs") == "queued"
        with pytest.raises(InvalidInput, match=r"text: .*4000"):
            await handle.steer("x" * 4001)
        (lab.workspace / "go").touch()
        assert (await handle.wait()).summary.endswith("Use tabs")


async def test_an_empty_turn_after_a_steer_is_not_the_earlier_answer(lab):
    # The gate's files would count as its work.
    lab.repository(**{".gitignore": "ready\ngo\n"})
    agent = lab.agent(turns=[{"steps": [GATED_TOOL, {"say": "First."}]}, {"steps": []}])
    async with Broker() as broker:
        handle = await started(broker, lab, agent)
        await handle.steer("Also this", "queue")
        (lab.workspace / "go").touch()
        run = await handle.wait()
    assert (run.status, deliveries(run)) == ("failed", ["undelivered"])


def test_after_a_brokers_death_only_the_steers_that_were_seen_count(lab):
    agent = lab.agent(
        turns=[{"steps": [GATED_TOOL]}, {"steps": [{"tool": "Again", "during": [{"hang": True}]}]}], steering=True
    )
    client = lab.serve()
    run_id = client.call("spawn", goal="Go", agent=agent)["id"]
    wait_until((lab.workspace / "ready").exists)
    client.call("steer", id=run_id, text="Seen", mode="queue")
    (lab.workspace / "go").touch()
    wait_until(lambda: client.call("status", id=run_id)["activity"]["tool"] == "Again")
    client.call("steer", id=run_id, text="Unseen")
    wait_until(
        lambda: [steer["delivery"] for steer in lab.cli_json("status", run_id)["steers"]] == ["queued", "injected"]
    )
    client.process.kill()
    assert [steer["delivery"] for steer in lab.cli_json("wait", run_id)[0]["steers"]] == ["queued", "undelivered"]
