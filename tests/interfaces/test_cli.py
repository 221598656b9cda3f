import json
import shlex

import pexpect
import pyte
import pytest

from acp_broker import Run
from tests.support import ACP_BROKER, FIXTURES, STUB, wait_until


def test_stdout_has_the_whole_answer_and_stderr_the_progress(lab):
    agent = lab.agent({"write": "a.txt", "text": "1\n"}, {"run": "npm test", "ask": True}, {"say": "x" * 9000})
    done = lab.cli("run", "-a", agent, "Go")
    assert (done.returncode, done.stdout) == (0, "x" * 9000 + "\n")
    for part in ("tool: Write a.txt", "completed", "added: a.txt (+1 -0)", "--allow-command 'npm test'"):
        assert part in done.stderr


def test_json_flags_and_a_goal_from_stdin(lab):
    command = shlex.join([*ACP_BROKER, "stub", str(FIXTURES / "narrates_with_message_ids.toml")])
    flags = ["--timeout", "2m", "--allow-command", "a *", "--allow-command", "b", "--max-summary-chars", "50"]
    done = lab.cli("run", "--command", command, *flags, "--json", "-", input="\ufeffFrom stdin é")
    run = Run.model_validate_json(done.stdout)
    assert (run.goal, run.summary) == ("From stdin é", "The answer is 42.")
    assert lab.cli_json("status", run.id[:5]) == json.loads(done.stdout) == lab.cli_json("ps")[0]
    assert run.id in lab.cli("ps").stdout
    assert "The answer is 42." in lab.cli("status", run.id).stdout
    log = lab.cli("logs", run.id).stdout
    assert all(part in log for part in ("`a *`, `b`", "You have 2m", "Let me look.", "tool     Search for 42"))
    assert json.loads(lab.cli("logs", run.id, "--json").stdout.splitlines()[-1])["text"] == "completed"


def test_a_relative_command_is_seen_from_the_callers_folder(lab):
    (lab.workspace / "scenario.toml").write_text('steps = [{ say = "{cwd}" }]')
    other = lab.folder("other")
    done = lab.cli("run", "--command", shlex.join([*STUB, "./scenario.toml"]), "--cwd", other, "Go")
    assert done.stdout == f"{other}\n"


@pytest.mark.parametrize(("fixture", "code"), [("refusal", 1), ("answers_and_stalls", 124)])
def test_exit_codes(lab, fixture, code):
    assert lab.cli("run", "-a", lab.agent(fixture), "--idle-timeout", "0.3", "Go").returncode == code


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "-a", "stub"], "Missing argument"),
        (["run", "-a", "stub", "--acess", "read", "Go"], "--access"),
        (["run", "-a", "stub", "--timeout", "soon", "Go"], "timeout: should be seconds"),
        (["run", "-a", "stub", "--command", "x", "Go"], "not both"),
        (["run", "--command", "'x", "Go"], "command: No closing quotation"),
        (["run", "--command", "", "Go"], "command: "),
        (["--config", "missing.toml", "ps"], "missing.toml: No such file"),
        (["--config", "~nobody-at-all/x", "ps"], "No such file"),
        (["run", "-a", "stub", "--output-schema", '{"title": "\\ud83d"}', "Go"], "output_schema: "),
        (["plan", "status", "\udcff"], "id: "),
        (["run", "-a", "stub", "Fix", "the", "test"], "Put quotes"),
        (["status", "nope"], "no run has the id"),
        (["stauts"], "did you mean 'status'"),
    ],
)
def test_usage_errors(lab, arguments, message):
    done = lab.cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_deadline_holds_when_nobody_reads_the_progress(lab):
    tools = [{"tool": f"{number} " + "x" * 200} for number in range(600)]
    lab.start("run", "-a", lab.agent(*tools, {"hang": True}), "--timeout", "1.5", "Go")
    assert wait_until(lambda: lab.cli_json("ps", "--status", "timed_out"))


def test_live_progress_and_ctrl_c_on_a_terminal(lab, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    agent = lab.agent({"say": "So far."}, {"tool": "make [bold]all", "during": [{"hang": True}]}, pid_file="pids")
    child = pexpect.spawn(ACP_BROKER[0], [*ACP_BROKER[1:], "run", "-a", agent, "Go"], encoding="utf-8", timeout=30)
    screen = pyte.Screen(80, 24)
    stream = pyte.Stream(screen)
    child.expect(r"make \[bold\]all · \w+ left")
    stream.feed(child.before + child.after)
    child.sendintr()
    stream.feed(child.read())
    child.close()
    text = "\n".join(screen.display)
    assert child.exitstatus == 130
    assert all(part in text for part in ("tool: make [bold]all", "So far.", "cancelled"))
    assert " left" not in text
    assert not screen.cursor.hidden
    assert not lab.survivors()


def test_the_demo(lab):
    done = lab.cli("demo")
    assert done.returncode == 0
    assert all(part in done.stdout for part in ("stubs", "steer (injected)", "timed_out", "added: greet.py"))
    assert not lab.state.exists()
    assert not list(lab.workspace.iterdir())


def test_a_signal_ends_run_although_nobody_reads_its_progress(lab):
    tools = [{"tool": f"{number} " + "x" * 200} for number in range(600)]
    process = lab.start("run", "-a", lab.agent(*tools, {"touch": "ready"}, {"hang": True}), "Go")
    wait_until((lab.workspace / "ready").exists)
    process.terminate()
    assert process.wait(30) == 1
