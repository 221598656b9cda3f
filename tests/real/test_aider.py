"""The real aider, which has a prompt in place of ACP."""

import threading

import pytest

from tests.real.mock_model import Reply
from tests.real.rig import files_under
from tests.support import wait_until

pytestmark = pytest.mark.parametrize("agent", ["aider"])


@pytest.fixture(autouse=True)
def without_tools(rig):
    rig.model.expects_tools = False


def new_file(path):
    return f"{path}\n```\n<<<<<<< SEARCH\n=======\nhello\n>>>>>>> REPLACE\n```\n"


def test_a_goal_is_pursued(rig, agent):
    rig.write("CONVENTIONS.md", "Indent with three spaces.\n")
    answer = f"I added the file.\n\n{new_file('a.txt')}\nNothing is left."
    before = rig.git("ls-files", "--stage"), rig.git("log"), (rig.repo / ".git/config").read_text()
    goal = f"/exit\n!touch x\n{'word ' * 2000}{rig.model.script(answer)}"
    run = rig.run(agent, goal, "--access", "full", "--model", "openai/large")
    assert (run["status"], run["summary"], run["model"], run["usage"]) == ("completed", answer, "openai/large", None)
    assert run["changes"] == [{"path": "a.txt", "kind": "added", "added": 1, "removed": 0}]
    request = rig.model.requests()[0]
    assert (request.model, goal in request, "Indent with three spaces." in request) == ("large", True, True)
    assert (rig.git("ls-files", "--stage"), rig.git("log"), (rig.repo / ".git/config").read_text()) == before
    assert sorted(path.name for path in rig.repo.iterdir()) == [".git", "CONVENTIONS.md", "README.md", "a.txt"]


def test_a_file_of_the_project_is_asked_for_and_changed(rig, agent):
    edit = "README.md\n```\n<<<<<<< SEARCH\n# Sample\n=======\n# Better\n>>>>>>> REPLACE\n```"
    run = rig.run(agent, rig.model.script("Please add README.md", edit), "--access", "full")
    assert (run["status"], run["summary"]) == ("completed", edit)
    assert (rig.repo / "README.md").read_text() == "# Better\n"


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(("access", "changed"), [("edit", ["a.txt"]), ("read", [])])
def test_below_full_it_runs_in_a_sandbox(rig, agent, access, changed):
    edits = map(new_file, ["a.txt", "../outside/x", ".git/x"])
    run = rig.run(agent, rig.model.script(Reply("\n".join(edits)), Reply("Done.", repeat=True)), "--access", access)
    assert (run["status"], run["enforced_by"]) == ("completed", "sandbox")
    assert [change["path"] for change in run["changes"]] == changed
    assert (files_under(rig.outside), (rig.repo / ".git/x").exists()) == ({}, False)


def test_below_full_with_no_sandbox_it_is_refused(rig, agent):
    done = rig.cli("run", "-a", agent, "--launcher", "none", "Go")
    assert done.returncode == 2
    assert all(words in done.stderr for words in ("cannot answer", "access `full`", "bubblewrap"))


@pytest.mark.usefixtures("bubblewrap")
def test_a_repositorys_own_settings_are_refused(rig, agent):
    rig.write(".aider.conf.yml", {"load": "commands"})
    done = rig.cli("run", "-a", agent, "Go")
    assert (done.returncode, ".aider.conf.yml" in done.stderr, "`trusted`" in done.stderr) == (2, True, True)


def test_a_timeout_keeps_the_words_so_far(rig, agent):
    marker = rig.model.script(Reply("First half.\nSecond half.", gate=threading.Event()))
    run = rig.run(agent, marker, "--access", "full", "--timeout", "15")
    assert (run["status"], run["summary"].strip()) == ("timed_out", "First half.")
    assert run["duration"] < 17
    assert rig.commands() == []


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize("access", ["edit", "full"])
def test_a_steer_comes_with_the_goal(rig, agent, access):
    marker = rig.model.script(Reply("First half.\nSecond half.", gate=threading.Event()), "Steered.")
    client = rig.serve()
    run_id = client.call("spawn", goal=f"Paint the shed {marker}", agent=agent, access=access)["id"]
    wait_until(lambda: client.call("status", id=run_id)["summary"])
    assert client.call("steer", id=run_id, text="Use tabs") == {"delivery": "reprompted"}
    (run,) = client.call("wait", ids=[run_id])["runs"]
    assert (run["status"], run["summary"]) == ("completed", "Steered.")
    message = rig.model.requests()[1].body["messages"]
    assert any("Paint the shed" in each["content"] and "Use tabs" in each["content"] for each in message)


@pytest.mark.parametrize(("status", "kind"), [(400, "provider"), (401, "auth"), (429, "quota"), (500, "provider")])
def test_a_provider_error_is_a_failure(rig, agent, status, kind):
    marker = rig.model.script(Reply("It went wrong", status=status, headers={"retry-after-ms": 10}, repeat=True))
    run = rig.run(agent, marker, "--access", "full", "--timeout", "45")
    assert (run["status"], run["error"]["kind"]) == ("failed", kind)
    assert "It went wrong" in run["error"]["message"]
