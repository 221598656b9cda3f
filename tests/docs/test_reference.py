"""The manual's links lead somewhere, and its tables name exactly what the code has."""

import re
from typing import get_args

import click
import pytest

from acp_broker import Broker, Run, Task
from acp_broker.agents.adapter import built_in, built_in_names
from acp_broker.broker.operations import OPERATIONS
from acp_broker.contract.config import Limits, Profile, Terminal
from acp_broker.contract.model import parse
from acp_broker.contract.run import FINAL_STATUSES, ErrorKind
from acp_broker.contract.task import TaskSettings
from acp_broker.interfaces.cli.main import _main
from acp_broker.interfaces.editor.commands import with_ours
from acp_broker.interfaces.mcp.catalog import describe_tools
from acp_broker.testing.stub.vocabulary import AGENT_FLAGS, STEPS
from tests.docs.manual import PAGES, blocks, names, names_in, rows, sections, tokens_of


def links_in(file):
    inline = [child for _, token in sections(file) for child in token.children or ()]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [target for target in targets if target and "://" not in target]


def resolves(file, link):
    path, _, wanted = link.partition("#")
    target = file.parent / path if path else file
    return target.exists() and (not wanted or any(anchor == wanted for anchor, _ in sections(target)))


def test_links_resolve():
    assert [(page, link) for page, file in PAGES.items() for link in links_in(file) if not resolves(file, link)] == []


def test_the_readme_links_to_every_page():
    assert {f"docs/{page}.md" for page in PAGES if page != "README"} <= set(links_in(PAGES["README"]))


TABLES = {
    "tasks#task": Task.model_fields,
    "tasks#run": Run.model_fields,
    "config#limits": Limits.model_fields,
    "config#profiles": Profile.model_fields.keys() - TaskSettings.model_fields.keys(),
    "agents#terminal-agents": Terminal.model_fields,
    "interfaces#command-line": _main.list_commands(click.Context(_main)),
    "interfaces#json-rpc": [*OPERATIONS, "rpc.discover"],
    "mcp#tools": [tool.name for tool in describe_tools([])],
    "editors#commands": ["?", *(f"/{command['name']}" for command in with_ours([]))],
    "stub#agent-flags": AGENT_FLAGS,
}


@pytest.mark.parametrize("place", TABLES)
def test_a_table_names_what_the_code_has(place):
    assert names(place) == sorted(TABLES[place])


def test_statuses_and_kinds_of_error():
    assert [names_in(row[0])[0] for row in rows("tasks#run", table=1)] == list(FINAL_STATUSES)
    assert set(names("tasks#run", table=1, column=1)) == set(get_args(ErrorKind))


def test_each_method_has_its_params_and_is_on_the_broker():
    for methods, params, _ in rows("interfaces#json-rpc"):
        for method in set(names_in(methods)) - {"rpc.discover"}:
            fields = set(OPERATIONS[method].params.model_fields)
            listed = set(names_in(re.sub(r"\(.*?\)", "", params)))
            assert listed == (fields - set(Task.model_fields) if re.search("a task|task fields", params) else fields)
            assert callable(getattr(Broker, method))


def test_the_defaults_of_limits():
    stated = {names_in(name)[0]: default for name, default, _ in rows("config#limits")}
    for name, text in stated.items():
        if text[-1] not in "smhd":
            stated[name] = int(text.removesuffix(" MiB")) << (20 if text.endswith("MiB") else 0)
    assert parse(Limits, stated).model_dump() == Limits().model_dump()


def test_the_stubs_steps():
    headings = ("messages", "tool-calls", "branches-and-expectations", "waiting-and-ending", "faults")
    listed = [names_in(row[0])[0] for heading in headings for row in rows(f"stub#{heading}")]
    assert sorted(listed) == sorted(STEPS)


def test_the_plan_commands():
    context = click.Context(_main)
    listed = re.findall(r"^acp-broker plan (\w+)", blocks()["plans#plans"], re.MULTILINE)
    assert sorted(listed) == _main.get_command(context, "plan").list_commands(context)


def test_the_adapters():
    tested = {name for name in built_in_names() if built_in(name).tested}
    untested = [token.content for token in tokens_of("agents#untested-adapters") if token.type == "inline"][-1]
    assert set(names("agents#access-and-steering")) == tested - {"stub"}
    assert set(names_in(untested)) == set(built_in_names()) - tested
