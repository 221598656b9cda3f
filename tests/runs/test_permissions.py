import pytest

import acp_broker


@pytest.mark.parametrize(("access", "summary"), [("edit", "Allowed by reject."), ("read", "Denied by allow.")])
def test_options_are_chosen_by_kind(lab, access, summary):
    assert lab.delegate("misleading_permission_options", access=access).summary == summary


@pytest.mark.parametrize(
    ("access", "options"),
    [("edit", {"a": "allow_always", "r": "reject_always"}), ("read", {"a": "allow_once", "r": "reject_always"})],
)
def test_always_is_never_chosen_and_a_denial_never_becomes_an_allow(lab, access, options):
    run = lab.delegate({"write": "a", "options": options}, {"say": "{answer}"}, access=access)
    assert (run.summary, run.changes, len(run.denied)) == ("cancelled", [], 1)


def test_each_denial_names_the_setting_that_allows_it(lab):
    steps = ({"run": "truncate -s0 made", "ask": True}, {"write": "../outside", "ask": True}, {"say": "Done."})
    command, edit = lab.delegate(*steps).denied
    assert (command.title, command.allow_commands, edit.access) == ("truncate -s0 made", ["truncate -s0 made"], "full")
    assert not (lab.root / "outside").exists()
    allowed = lab.delegate(*steps, allow_commands=command.allow_commands)
    assert ([change.path for change in allowed.changes], allowed.denied) == (["made"], [edit])
    assert lab.delegate(*steps, access="full").denied == []


def test_a_denied_edit_with_no_change_is_blocked(lab):
    run = lab.delegate({"write": ".git/config", "ask": True}, {"say": "I could not."})
    assert (run.status, run.error.kind) == ("blocked", "denied")


def test_a_reader_that_answers_after_a_denial_is_completed(lab):
    assert lab.delegate({"write": "a", "ask": True}, {"say": "Review."}, access="read").status == "completed"


def test_a_denial_that_ends_the_turn_is_explained_and_the_agent_goes_on(lab):
    run = lab.delegate("denial_ends_turn", access="read")
    assert run.status == "completed"
    assert "refused" in run.summary
    assert "note.txt" in run.summary


def test_an_agent_that_keeps_asking_for_the_same_thing_ends_blocked(lab):
    agent = lab.agent({"say": "Deploying."}, {"run": "deploy", "ask": True, "denied": [{"stop": "cancelled"}]})
    run = acp_broker.delegate("Go", agent=agent)
    assert (run.status, len(run.denied), len(lab.prompts(agent))) == ("blocked", 1, 3)
