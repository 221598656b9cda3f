"""What `allow_commands` names, or a person allows, runs outside the sandbox. Nothing else does."""

import pytest

from acp_broker import Broker, Refused
from acp_broker.access.decision import OUTSIDE_MARK
from acp_broker.runs.caller import Caller, Ceiling
from tests.sandbox.machine import CANARY
from tests.support import until_status


def test_a_named_command_runs_outside_and_takes_no_other_along(machine, lab):
    lab.git("init", "-q", "--bare", str(remote := lab.root / "remote.git"))
    lab.git("remote", "add", "origin", str(remote))
    secret = machine.write(machine.home / ".ssh/id_rsa")
    machine.setenv("OPENAI_API_KEY", "sk-own-key-12345")
    pushing = "git commit -qam Change && git push -q origin HEAD:refs/heads/work 2>&1 | tail -3"
    run, *outputs = machine.run(
        "echo more >> README.md",
        pushing,
        f"git push -h; cat {secret}",
        "printenv",
        allow_commands=["git commit:*", "git push *", "printenv"],
    )
    assert (lab.git("log", "-1", "--format=%s", "work", cwd=remote), run.denied) == ("Change\n", [])
    assert [text for text in (CANARY, "sk-own-key") if text in "".join(outputs)] == []


def test_asking_to_leave_is_denied_with_the_pattern_that_allows_it(machine, lab):
    command = f"{OUTSIDE_MARK}\ntruncate -s0 {lab.root}/made"
    run, output = machine.run(command)
    assert ("Refused" in output, (lab.root / "made").exists()) == (True, False)
    machine.run(command, allow_commands=run.denied[0].allow_commands)
    assert (lab.root / "made").exists()


@pytest.mark.anyio
async def test_allowing_for_the_run_covers_the_commands_kind_and_says_so(machine, lab):
    machine.add_to_path(
        machine.write(lab.root / "bin/pytest", f'#!/bin/sh\necho "$@" >> {lab.root}/ran\n', 0o755).parent
    )
    agent = machine.agent(f"{OUTSIDE_MARK}\npytest -q", f"{OUTSIDE_MARK}\npytest -q -x")
    async with Broker(keep_warm=False) as broker:
        handle = await broker.spawn("Go", agent=agent, ask=True)
        run = await until_status(handle, lambda run: run.question)
        assert all(part in run.question.text for part in ("outside the sandbox", "covers `pytest *`"))
        model = broker.on_behalf_of(Caller((Ceiling("edit", ["pytest -q"]),), is_model=True))
        with pytest.raises(Refused, match="more than the caller may allow"):
            await model.answer(run.id, "allow_for_run")
        await broker.answer(run.id, "allow_for_run")
        assert (await handle.wait()).status == "completed"
    assert (lab.root / "ran").read_text() == "-q\n-q -x\n"


def test_with_no_sandbox_each_command_is_judged(machine):
    machine.setenv("OPENAI_API_KEY", "sk-own-key-12345")
    commands = ["mkdir a && mv README.md a/", "cat a/README.md | tr a-z A-Z", "python3 -c 'print(1)'", "printenv"]
    run, *outputs = machine.run(*commands, profile={"launcher": "none"}, allow_commands=["printenv"])
    assert (run.enforced_by, [denial.title for denial in run.denied]) == ("agent", commands[2:3])
    assert (outputs[1], "PATH=" in outputs[3], "sk-own-key" in outputs[3]) == ("# SAMPLE", True, False)


def test_the_brief_and_the_first_progress_line_say_what_holds(machine, lab):
    agent = machine.agent()
    flags = ["--allow-host", "a.test", "--protect", "*.lock", "--hide", ".env", "--allow-command", "git push *"]
    done = lab.cli("run", "-a", agent, *flags, "Go")
    assert "edit access held by an OS sandbox" in done.stderr.splitlines()[0]
    told = (
        "Any command may run",
        "only `a.test`",
        "not change: `*.lock`",
        "not read or change: `.env`",
        "`git push *`",
    )
    assert [text for text in told if text not in lab.prompts(agent)[0]] == []


def test_a_sandbox_that_cannot_start_fails_the_run_before_the_prompt(machine, lab):
    machine.add_to_path(machine.write(lab.root / "bin/nsenter", "#!/bin/sh\necho broken >&2; exit 1\n", 0o755).parent)
    agent = machine.agent("touch x")
    run = lab.cli_json("run", "-a", agent, "Go")
    assert (run["status"], run["error"]["message"], lab.prompts(agent)) == ("failed", "The sandbox failed: broken", [])
