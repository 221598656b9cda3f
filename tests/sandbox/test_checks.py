"""`verify` is held like the agent's commands. `setup` is the user's own."""

import pytest

from acp_broker import Broker, Refused
from acp_broker.runs.caller import Caller, Ceiling
from tests.sandbox.machine import CANARY
from tests.support import until_status

DONE = {"say": "Done."}


@pytest.mark.parametrize(
    ("fields", "is_confined"), [({}, True), ({"allow_commands": ["cat *"]}, False), ({"access": "full"}, False)]
)
def test_verify_is_confined_unless_it_is_named(machine, lab, fields, is_confined):
    run = lab.delegate(DONE, verify=f"cat {machine.write(machine.home / 'notes')}", max_rounds=1, **fields)
    assert (CANARY not in run.checks[0].detail, run.status != "completed") == (is_confined, is_confined)
    assert not is_confined or all(field in run.error.hint for field in ("allow_paths", "allow_hosts", "allow_commands"))


def test_a_failed_check_names_the_variable_that_was_withheld_and_how_to_pass_it(machine, lab):
    machine.setenv("DATABASE_URL", "postgres://me:hunter2345@db/x")
    flags = ["run", "-a", lab.agent(DONE), "--max-rounds", "1", "--verify", ': "${DATABASE_URL?}"', "Go"]
    assert "It ran without DATABASE_URL" in (hint := lab.cli_json(*flags)["error"]["hint"])
    assert "--pass-env" in hint
    assert lab.cli_json(*flags, "--pass-env", "DATABASE_URL")["status"] == "completed"


def test_verify_plants_nothing(machine, lab):
    run = lab.delegate(DONE, verify="mkdir .claude; touch .git/hooks/pre-commit; true")
    assert [name for name in (".claude", ".git/hooks/pre-commit") if (lab.workspace / name).exists()] == []
    assert [denial.title for denial in run.denied] == [".claude"]


@pytest.mark.anyio
@pytest.mark.parametrize(("is_model", "seen"), [(False, "npm-token-12345\n"), (True, "\n")])
async def test_setup_has_the_users_environment_unless_a_model_gave_it(machine, lab, is_model, seen):
    machine.setenv("NPM_TOKEN", "npm-token-12345")
    agent = lab.agent(DONE)
    async with Broker() as broker:
        asker = broker.on_behalf_of(Caller((Ceiling("edit", ["*"]),), is_model=is_model))
        await asker.delegate("Go", agent=agent, workspace="worktree", setup=f"echo $NPM_TOKEN > {lab.root}/seen")
    assert (lab.root / "seen").read_text() == seen


def test_a_check_that_the_run_rewrote_says_so_and_protect_prevents_it(machine, lab):
    machine.write("check.sh", "exit 1\n")
    agent = machine.agent("echo 'exit 0' > check.sh")
    flags = ["run", "-a", agent, "--max-rounds", "1", "--verify", "sh ./check.sh", "Go"]
    assert lab.cli_json(*flags, "--protect", "check.sh")["status"] == "incomplete"
    assert "check verify: passed, but the run changed check.sh" in lab.cli(*flags).stderr


@pytest.mark.anyio
async def test_a_ceiling_takes_any_verify_only_where_it_is_confined(machine, lab):
    confined, unconfined = lab.agent(DONE), lab.agent(DONE, profile={"launcher": "none"})
    async with Broker(access="edit") as broker:
        assert (await broker.delegate("Go", agent=confined, verify="python3 -V")).status == "completed"
        with pytest.raises(Refused, match="verify: there is no sandbox"):
            await broker.delegate("Go", agent=unconfined, verify="python3 -V")


def test_with_no_sandbox_verify_needs_naming_and_the_agent_may_not_run_it_otherwise(lab):
    agent = lab.agent(DONE, profile={"launcher": "none"})
    done = lab.cli("run", "-a", agent, "--verify", "python3 -V", "Go")
    assert (done.returncode, "`allow_commands` ['python3 -V']" in done.stderr, lab.prompts(agent)) == (1, True, [])
    for flags in (["--verify", "python3 -V", "--allow-command", "python3 -V"], ["--verify", "ls"]):
        assert lab.cli_json("run", "-a", agent, *flags, "Go")["checks"][0]["passed"]
    run = lab.delegate({"run": "python3 -V", "ask": True}, DONE, verify="python3 -V")
    assert [denial.title for denial in run.denied] == ["python3 -V"]


@pytest.mark.anyio
@pytest.mark.parametrize(("reply", "rounds", "status"), [("allow", 2, "completed"), ("deny", 0, "incomplete")])
async def test_with_no_sandbox_a_person_is_asked_once_about_verify(lab, reply, rounds, status):
    log = lab.root / "rounds"
    log.touch()
    agent = lab.agent(DONE, profile={"launcher": "none"})
    async with Broker() as broker:
        verify = f"echo >> {log}; test $(wc -l < {log}) = 2"
        handle = await broker.spawn("Go", agent=agent, verify=verify, ask=True)
        assert "with your rights" in (await until_status(handle, lambda run: run.question)).question.text
        await broker.answer(handle.id, reply)
        run = await handle.wait()
    assert (run.status, len(log.read_text())) == (status, rounds)
