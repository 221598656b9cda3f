import json
import shlex
import shutil

import pytest

import acp_broker
from acp_broker import Broker, Refused
from tests.support import STUB, wait_until

pytestmark = pytest.mark.anyio

SETTINGS = {"modes": ["auto", "default"], "models": ["small", "large"]}


def remembering(lab, *turns, **flags):
    return lab.agent(turns=[{"steps": steps} for steps in turns], history=str(lab.root / "history"), **flags)


@pytest.mark.parametrize("restore", ["load", "resume"])
async def test_replay_stays_out_and_settings_are_applied_again(lab, restore):
    first = [{"tool": "Look"}, {"say": "Review.", "id": "a"}, {"usage": {"input": 7}, "cost": 0.5}]
    second = [
        {"write": "fix", "ask": True},
        {"say": "{mode} {model}", "id": "b"},
        {"usage": {"input": 3}, "cost": 0.75},
    ]
    agent = remembering(lab, first, second, restore=[restore], profile={"extends": "claude"}, **SETTINGS)
    review = acp_broker.delegate("Review it", agent=agent, access="read", model="large", label="x")
    assert review.resumable
    async with Broker() as broker:
        run = await broker.resume(review.id, "Now fix it", access="edit")
    assert (run.status, run.summary, run.resumed_from, run.label) == ("completed", "default large", review.id, "x")
    assert (run.tool_calls, run.usage.input_tokens, run.usage.cost_usd) == ({"edit": 1}, 3, 0.25)
    assert [change.path for change in run.changes] == ["fix"]
    assert all(part in lab.prompts(agent)[1] for part in ("Review it", "Now fix it"))


async def test_a_session_that_is_lost_is_an_error_and_never_a_blank_one(lab):
    agent = remembering(lab, [{"say": "One."}])
    run = acp_broker.delegate("Go", agent=agent)
    forgetful = lab.delegate({"say": "One."})
    shutil.rmtree(lab.root / "history")
    async with Broker() as broker:
        lost = await broker.resume(run.id)
        with pytest.raises(Refused, match="hand the work over"):
            await broker.resume(forgetful.id)
    assert (lost.status, lost.error.kind, len(lab.prompts(agent)), forgetful.resumable) == (
        "failed",
        "resume",
        1,
        False,
    )


def test_a_hand_over_has_the_goal_summary_and_changes(lab):
    run = lab.delegate({"write": "half.py"}, {"say": "Half done."}, {"hang": True}, goal="The goal", idle_timeout=0.5)
    taken = lab.cli("resume", run.id, "-a", lab.agent({"say": "{prompt}"}))
    assert all(part in taken.stdout for part in ("The goal", "Half done.", "half.py", "timed_out"))


def test_after_a_kill_in_a_worktree_with_an_agent_from_the_command_line(lab):
    lab.repository()
    first = [{"write": "one"}, {"touch": str(lab.root / "ready")}, {"hang": True}]
    agent = remembering(lab, first, [{"run": "cp one two"}, {"say": "Done."}], [{"run": "cp two three"}])
    command = shlex.join([*STUB, str(lab.root / f"{agent}.json")])
    process = lab.start("run", "--command", command, "--workspace", "worktree", "Go")
    wait_until((lab.root / "ready").exists)
    process.kill()
    (killed,) = wait_until(lambda: lab.cli_json("ps", "--status", "interrupted"))
    run = lab.cli_json("resume", killed["id"])
    assert (run["status"], run["workspace"]) == ("completed", killed["workspace"])
    assert [change["path"] for change in run["changes"]] == ["one", "two"]
    lab.cli("apply", run["id"])
    assert lab.git("status", "--short") == "?? one\n?? two\n"
    again = lab.cli_json("resume", run["id"], "--workspace", "auto")
    assert (again["workspace"]["path"], again["workspace"]["merged"]) == (killed["workspace"]["path"], True)
    assert (lab.workspace / "three").exists()


async def test_one_session_is_continued_by_one_run_at_a_time(lab):
    run = acp_broker.delegate("Go", agent=remembering(lab, [{"say": "One."}], [{"hang": True}]))
    detached = json.loads(lab.cli("resume", run.id, "--detach", "--json").stdout)
    async with Broker() as broker:
        with pytest.raises(Refused, match="already carrying on"):
            await broker.resume(run.id)
        with pytest.raises(Refused, match="is still"):
            await broker.resume(detached["id"])
        await broker.cancel(detached["id"])


async def test_a_resume_keeps_to_its_own_callers_ceiling_and_the_sessions_folder(lab):
    lab.repository()
    run = acp_broker.delegate(
        "Go", agent=remembering(lab, [{"say": "One."}]), verify="touch ../ran", allow_commands=["touch *"]
    )
    (lab.root / "ran").unlink()
    async with Broker(access="read") as broker:
        assert (await broker.resume(run.id, max_rounds=1)).checks
        assert not (lab.root / "ran").exists()
        with pytest.raises(ValueError, match="its own folder"):
            await broker.resume(run.id, verify=None, workspace="worktree")


def test_a_secret_in_a_stored_task_is_put_back_or_asked_for(lab, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "myapp_dev")
    folder = lab.folder("myapp_dev")
    run = acp_broker.delegate(
        "Go", agent=remembering(lab, [{"say": "One."}]), cwd=folder, verify="test -d ../myapp_dev"
    )
    assert lab.cli_json("resume", run.id)["status"] == "completed"
    monkeypatch.delenv("DB_PASSWORD")
    assert "Give it again" in lab.cli("resume", run.id).stderr


def test_one_agents_session_is_not_offered_to_its_fallback(lab):
    first = remembering(lab, [{"fail": "429 quota exceeded"}])
    run = acp_broker.delegate("Go", agent=first, fallback=[lab.profile("gone", command=["no-such-agent"])])
    assert (run.agent, run.resumable) == ("gone", False)
