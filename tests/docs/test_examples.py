"""Each block of code in the manual is run or loaded here, or listed with the reason why not."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

import acp_broker
from acp_broker.agents.adapter import Adapter
from acp_broker.agents.catalog import load_checked_config
from acp_broker.contract.model import parse
from acp_broker.interfaces.cli.main import _main
from acp_broker.testing import Kit, Turn
from acp_broker.testing.steps import say, wait_for_steer, write
from tests.docs.manual import blocks
from tests.support import PATIENCE, STUB

BLOCKS = blocks()
NOT_RUN = {
    "README#acp-broker": "scripts/demo and scripts/test build a venv; tests/packaging runs the demo from an install",
    "agents#agents": "It runs tests/real",
    "architecture#architecture": "A diagram",
    "editors#set-up:4": "Hermes's own settings, which name nothing of ours",
}
NOT_RUN_SECTIONS = {"README#speed": "Benchmarks take minutes", "performance#": "Benchmarks take minutes"}
TESTED = set()


def examples(*places):
    TESTED.update(places)
    return pytest.mark.parametrize("text", [pytest.param(BLOCKS.get(place), id=place) for place in places])


def test_no_block_is_forgotten():
    assert {place for place in BLOCKS if not place.startswith(tuple(NOT_RUN_SECTIONS))} == TESTED | set(NOT_RUN)


@pytest.fixture
def kit(lab, monkeypatch):
    """A user's shell in a project whose tests pass. Only stubs can start."""
    lab.repository()
    (tests := lab.folder("bin") / "pytest").write_text("#!/bin/sh\n")
    tests.chmod(0o755)
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(tests.parent), str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    with Kit(lab.root / "kit") as kit:
        for agent in ("claude", "codex"):
            # A steer that comes before the run has begun is part of its first prompt.
            early = Turn(say("Kept the names."), match="Keep the public names")
            late = Turn(wait_for_steer(), say("Kept the names."), match="Port the parser to v2")
            fix = Turn(write("fixed.py", ask=True), say("Fixed it."), match="Fix the")
            kit.stub_agent(agent, [early, late, fix, Turn(say("It is a parser."))])
        yield kit


def output_of(*command):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=PATIENCE, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def parse_command_line(program, *arguments):
    """As far as the point where the command would start."""
    assert Path(program).name == "acp-broker"
    context, arguments = click.Context(_main), list(arguments)
    while isinstance(command := context.command.get_command(context, arguments.pop(0)), click.Group):
        context = click.Context(command, parent=context)
    command.make_context(command.name, arguments, parent=context)


@examples("README#acp-broker:2")
def test_the_first_commands(text, kit):
    output = output_of("sh", "-ec", text)
    assert all(answer in output for answer in ("It is a parser.", "Fixed it.", "Kept the names."))


@examples("README#acp-broker:3")
def test_blocking_python(text, kit):
    assert output_of(sys.executable, "-c", text).startswith("completed Fixed it. [Change(path='fixed.py'")


@examples("interfaces#python")
def test_async_python(text, kit):
    assert output_of(sys.executable, "-c", text).endswith("completed Kept the names.\n")


@examples("interfaces#json-rpc")
def test_a_request_through_a_pipe(text, kit):
    messages = map(json.loads, output_of("sh", "-ec", text).splitlines())
    assert [message["result"]["status"] for message in messages if "id" in message] == ["completed"]


@examples("testing#testing-with-stubs-and-cassettes")
def test_a_users_test(text, lab):
    file = saved(lab.workspace, "test_example.py", text)
    assert "1 passed" in output_of(sys.executable, "-m", "pytest", "-q", f"--basetemp={lab.root / 'inner'}", file)


@examples("stub#scenarios", "stub#in-python")
@pytest.mark.parametrize(("access", "changes"), [("edit", ["hello.txt"]), ("read", [])])
def test_a_scenario(text, access, changes, lab, stub_agent, broker):
    if "import" in text:
        exec(text, variables := {})
    stub = stub_agent("claude", variables["scenario"] if "import" in text else saved(lab.root, "example.toml", text))
    handle = broker.spawn("Greet", agent="claude", access=access)
    if changes:
        next(event for event in handle.events() if event.type == "tool")
        handle.steer("In French")
    run = handle.wait()
    assert [change.path for change in run.changes] == changes
    assert len(stub.steers) == len(changes)
    assert re.search("French|Voilà" if changes else "leave it", run.summary)


@examples("stub#scenarios:2")
def test_the_message_for_a_wrong_scenario(text, lab):
    saved(lab.workspace, "fix.toml", '[[turns]]\nsteps = [{ say = "Hello" }, { wirte = "a" }]')
    assert subprocess.run([*STUB, "fix.toml"], capture_output=True, text=True, input="").stderr == text


@examples("testing#record-and-replay:2")
def test_the_message_for_a_divergence(text, lab):
    lab.cli("run", "-a", lab.agent({"write": "a.txt", "ask": True}), "--record", lab.root / "a.jsonl", "Write")
    replay = lab.profile("replay", command=[*STUB, str(lab.root / "a.jsonl")])
    run = acp_broker.delegate("Write", agent=replay, access="read")
    assert re.sub(r"^stub: line \d+: ", "", text).strip() in run.error.message


@examples(
    "config#config",
    "workspaces#what-a-copy-has",
    "agents#access-and-steering",
    "agents#a-plain-prefix",
    "agents#terminal-agents",
)
def test_a_config(text, lab):
    assert load_checked_config(saved(lab.root, "example.toml", text)).model_fields_set == set(tomllib.loads(text))


@examples("plans#the-file")
def test_a_plan(text, lab, kit):
    kit.config_file.write_text('default_agent = "claude"')
    runs = lab.cli_json("plan", "run", saved(lab.root, "plan.toml", text))["runs"]
    assert [(run["agent"], run["status"]) for run in runs.values()] == [("claude", "completed"), ("codex", "completed")]


@examples("agents#adding-an-adapter")
def test_an_adapter(text):
    assert parse(Adapter, tomllib.loads(text)).setup[0].mode == "ask"


def command_lines_in(settings):
    if isinstance(settings, dict) and "command" in settings:
        command = settings["command"]
        return [command if isinstance(command, list) else [command, *settings["args"]]]
    return [line for value in settings.values() for line in command_lines_in(value)]


def read_loosely(text):
    """No parser of YAML or Lua is at hand. tests/real/test_mcp_hosts.py gives the YAML to Hermes itself."""
    command, arguments = re.search(r"""command\W+([\w-]+)\W+args\W+?[\[{](.*)[\]}]""", text).groups()
    return {"command": command, "args": re.findall(r"[\w-]+", arguments)}


SET_UPS = {
    "mcp#claude-code": json.loads,
    "mcp#codex": tomllib.loads,
    "mcp#gemini-cli": json.loads,
    "mcp#opencode": json.loads,
    "mcp#hermes": read_loosely,
    "mcp#openclaw": lambda text: json.loads(shlex.split(text)[-1].replace("/path/to/project", ".")),
    "editors#set-up": json.loads,
    "editors#set-up:2": json.loads,
    "editors#set-up:3": read_loosely,
}
TESTED.update(SET_UPS)


@pytest.mark.parametrize("place", SET_UPS)
def test_another_programs_set_up_starts_our_server(place):
    (line,) = command_lines_in(SET_UPS[place](BLOCKS[place]))
    assert line[1] == ("mcp" if place.startswith("mcp") else "acp")
    parse_command_line(*line)


@examples(
    "editors#editors",
    "mcp#mcp",
    "agents#doctor",
    "plans#plans",
    "plans#several-machines",
    "stub#the-stub-agent",
    "testing#record-and-replay",
)
def test_a_synopsis_is_accepted_with_all_its_options(text):
    """What these commands do is tested beside each feature."""
    values = {"LEVEL": "read", "read|edit|full": "read", "FOLDER": "."}
    lines = re.findall(r"^acp-broker .*", text, re.MULTILINE)
    assert lines
    for line in lines:
        words = shlex.split(re.sub(r" \| \w+|\[|\](\.\.\.)?", "", line), comments=True)
        parse_command_line(*(values.get(word, word) for word in words))
