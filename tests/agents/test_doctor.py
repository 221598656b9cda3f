"""`acp-broker doctor`, on stubs."""

import json
import os
import sys

import pytest

SECRET = "sk-test-4f9a1c77e2b04d55"


def checkup_of(lab, agent):
    done = lab.cli("doctor", agent, "--json")
    (checkup,) = json.loads(done.stdout)
    assert done.returncode == (1 if checkup["problems"] else 0)
    assert SECRET not in done.stdout + done.stderr
    return checkup


@pytest.mark.parametrize(("steering", "words"), [(True, "into the running turn"), (False, "cancelling")])
def test_a_sound_agent_gets_a_handshake_and_no_prompt(lab, monkeypatch, steering, words):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    agent = lab.agent({"say": "Hi"}, steering=steering, models=["small"], profile={"pass_env": ["MY_API_KEY"]})
    checkup = checkup_of(lab, agent)
    assert (checkup["problems"], checkup["model"]) == ([], "small")
    assert words in checkup["steering"]
    assert "MY_API_KEY" in checkup["credential"]
    assert "what the agent chooses to ask" in checkup["access"]["edit"]
    assert [frame["method"] for frame in lab.received(agent)] == ["initialize", "session/new", "session/close"]
    assert list(lab.workspace.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "profile", "cause", "mend"),
    [
        ({"on_new_session": [{"fail": "No", "code": -32000}]}, {"extends": "claude"}, "-32000", "claude auth login"),
        ({"on_initialize": [{"crash": 3, "stderr": f"bad {SECRET}"}]}, {}, "bad [redacted]", "command"),
        ({"on_initialize": [{"never_answer": True}]}, {}, "startup_timeout", "command"),
        ({"protocol_version": 7}, {}, "version 7", "version 1"),
        ({"models": ["small"]}, {"model": "huge"}, "offers small", "another model"),
    ],
)
def test_a_problem_comes_with_its_mend(lab, monkeypatch, flags, profile, cause, mend):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    lab.configure(limits={"startup_timeout": 2 if cause == "startup_timeout" else 30})
    (problem,) = checkup_of(lab, lab.agent({"say": "Hi"}, profile=profile, **flags))["problems"]
    assert cause in problem["message"]
    assert mend in problem["mend"]
    assert "acp-broker logs" not in problem["mend"]


def test_with_no_agent_at_all_it_says_how_to_get_one(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder("empty")))
    done = lab.cli("doctor")
    assert done.returncode == 1
    assert "mend: Run `acp-broker install claude`" in done.stdout


def test_one_broken_profile_does_not_hide_the_others(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder("empty")))
    sound = lab.agent({"say": "Hi"}, profile={"launcher": "none"})
    missing = lab.profile("missing", command=[os.devnull + "/agent"], launcher="none")
    problems = {checkup["agent"]: len(checkup["problems"]) for checkup in lab.cli_json("doctor")}
    assert problems == {sound: 0, missing: 1}


def test_a_launcher_that_cannot_work_is_a_problem(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder("empty")))
    (problem,) = checkup_of(lab, lab.agent({"say": "Hi"}, profile={"launcher": "bubblewrap"}))["problems"]
    assert "apt install bubblewrap" in problem["mend"]


def test_a_refused_level_names_the_way_out(lab):
    command = [sys.executable, "-c", "input('> ')"]
    checkup = checkup_of(lab, lab.profile("repl", command=command, launcher="none", terminal={"ready": "> "}))
    assert (checkup["problems"], checkup["access"]["full"]) == ([], "unrestricted")
    assert checkup["access"]["edit"].startswith("refused")
    assert "access `full`" in checkup["access"]["edit"]
