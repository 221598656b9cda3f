"""A steer reaches the model, along with the goal, whenever it comes."""

import threading

import pytest

from tests.real.mock_model import Reply, Shell, Tokens
from tests.real.rig import AGENTS, checked
from tests.support import wait_until

pytestmark = pytest.mark.parametrize("agent", AGENTS)

GOAL = "Paint the shed"
STEER = "Use tabs, not spaces"
# An agent may hang up on the reply that a steer cuts into, and the mock cannot tell whether it got the counts.
UNBILLED = Tokens()


class Steered:
    def __init__(self, rig, agent, first_reply):
        self._model = rig.model
        self._client = rig.serve()
        marker = rig.model.script(first_reply, Reply("Steered.", repeat=True))
        # Neither path may be taken for a file to attach.
        self._mention = f"@{rig.write(rig.outside / 'diary.txt', 'Dear diary')} @README.md"
        goal = f"{GOAL} {self._mention} {marker}"
        self._id = self._client.call("spawn", goal=goal, agent=agent, allow_commands=["sh *"])["id"]

    def status(self):
        return self._client.call("status", id=self._id)

    def begin_steer(self):
        """Return once the broker has the steer, which may be before the agent has."""
        self._request = self._client.begin("steer", id=self._id, text=f"{STEER} {self._mention}")
        wait_until(lambda: self.status()["steers"])

    def delivery(self):
        return self._client.response(self._request)["result"]["delivery"]

    def finish(self):
        (run,) = self._client.call("wait", ids=[self._id])["runs"]
        last = self._model.requests()[-1]
        assert (checked(run)["status"], run["summary"]) == ("completed", "Steered.")
        assert (GOAL in last, STEER in last) == (True, True)
        assert ("Dear diary" in last, "# Sample" in last) == (False, False)
        assert (run["usage"] or {}).get("total_tokens") in (None, self._model.tokens().total)
        return run["steers"][0]["delivery"]


def usual_delivery(agent):
    return "reprompted" if agent == "gemini" else "injected"


def test_during_a_tool_call(rig, agent):
    run = Steered(rig, agent, Reply("", [Shell(rig.gate_command())]))
    wait_until((rig.repo / "ready").exists)
    run.begin_steer()
    if usual_delivery(agent) == "injected":
        assert run.delivery() == "injected"
    (rig.repo / "go").touch()
    assert run.finish() == usual_delivery(agent)
    assert (rig.repo / "finished").exists()
    assert agent == "gemini" or STEER in rig.model.requests()[1]


def test_during_streaming(rig, agent):
    gate = threading.Event()
    run = Steered(rig, agent, Reply("I am thinking about it.\n" * 4, gate=gate, tokens=UNBILLED))
    wait_until(lambda: run.status()["summary"])
    run.begin_steer()
    assert run.delivery() == usual_delivery(agent)
    gate.set()
    assert run.finish() == usual_delivery(agent)


def test_at_the_very_end_of_the_turn(rig, agent):
    """The model's last bytes race the steer, so either way of delivering it is right."""
    gate = threading.Event()
    run = Steered(rig, agent, Reply("All done.", gate=gate, tokens=UNBILLED))
    assert rig.model.wait_for().held.wait(30)
    run.begin_steer()
    gate.set()
    assert run.finish() in ("injected", "reprompted")
