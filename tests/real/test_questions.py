"""Questions that a real agent raises, answered through the broker."""

import pytest

from acp_broker.access.decision import OUTSIDE_MARK
from tests.real.mock_model import Reply, Shell, Tool, Write


def test_claudes_own_question(rig):
    options = [{"label": colour, "description": colour} for colour in ("red", "blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    marker = rig.model.script(Reply("", [Tool("AskUserQuestion", {"questions": [question]})]), "Done.")
    client = rig.serve()
    waiting = client.begin("delegate", goal=marker, agent="claude", ask=True)
    run = client.notification("run/question")
    assert (run["question"]["kind"], run["question"]["choices"][:2]) == ("question", ["red", "blue"])
    client.call("answer", id=run["id"], reply="blue")
    assert client.response(waiting)["result"]["summary"] == "Done."
    assert '"Which colour?"="blue"' in rig.model.requests()[1]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_person_may_allow_what_the_level_does_not(rig, agent):
    calls = [
        Write(rig.outside / "a.txt", "new line\n"),
        Shell(f"{OUTSIDE_MARK}\ntouch {rig.outside}/b.txt", escalate=True),
    ]
    marker = rig.model.script(*(Reply("", [call]) for call in calls), "Done.")
    client = rig.serve()
    waiting = client.begin("delegate", goal=marker, agent=agent, ask=True)
    for shown in ("+new line", "touch "):
        run = client.notification("run/question")
        assert shown in run["question"]["detail"]
        client.call("answer", id=run["id"], reply="allow")
    assert client.response(waiting)["result"]["status"] == "completed"
    assert sorted(path.name for path in rig.outside.iterdir()) == ["a.txt", "b.txt"]
