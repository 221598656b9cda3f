"""An order is a task with everything settled: its agents, its folder, and the defaults and ceilings that apply."""

import json
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.access.decision import decide
from acp_broker.access.rights import Rights
from acp_broker.agents.attachments import Attachment, read_attachments
from acp_broker.agents.catalog import Agent, find_agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.fit import can_confine, fit
from acp_broker.agents.needs import Needs
from acp_broker.contract.config import Config, McpServer
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.events import Action
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task, TaskSettings
from acp_broker.runs.caller import INHERITED_RIGHTS, Caller, check_rights
from acp_broker.runs.outcome import Ending
from acp_broker.runs.record.memo import Memo
from acp_broker.runs.record.redaction import STORED_MARK
from acp_broker.runs.workspace.files import Unmeasurable
from acp_broker.runs.workspace.git import run_git
from acp_broker.runs.workspace.measure import checkout_root
from acp_broker.support.text import suggestion

DELEGATION_SERVER = "acp-broker"
_FIRST_FIELDS = """
    context timeout idle_timeout access allow_commands files model effort mcp_servers max_tool_calls max_cost_usd
    retries fallback ask workspace setup role verify reviewer output_schema max_rounds label max_summary_chars goal
    agent cwd key
"""


class Choice(NamedTuple):
    agent: Agent
    needs: Needs


class Earlier(NamedTuple):
    """The run that an order continues."""

    run: Run
    task: Task
    memo: Memo
    text: str | None


class PlanStep(NamedTuple):
    plan: str
    name: str
    has_predecessors: bool
    await_turn: Callable[[], Awaitable[str | Ending]]
    """Returns what to tell the agent of the tasks before, or why it does not start."""
    room: AbstractAsyncContextManager[object]
    catch_up: Callable[[], Awaitable[tuple[bool, list[str]]]] | None = None
    """For a plan that is merged elsewhere: brings its work in, and says if there was any and what conflicts."""


class Order(NamedTuple):
    task: Task
    asked: Task
    """As the caller gave it."""
    choices: tuple[Choice, ...]
    """The task's agent, then its fallbacks."""
    workspace: Path
    checkout: Path | None
    attachments: tuple[Attachment, ...]
    caller: Caller
    max_depth: int
    earlier: Earlier | None = None
    is_review: bool = False
    step: PlanStep | None = None
    setup_is_users: bool = True
    """Whether `setup` came from the config or from a caller that is no model."""
    base: str | None = None
    """The commit that the task's `base` names."""

    @property
    def is_writer(self) -> bool:
        return self.task.access != "read"

    @property
    def fingerprint(self) -> str:
        """The same for the same request, whatever the defaults and the time left have become since."""
        from hashlib import sha256

        # Stored keys must still fit, so a field that came after the first format counts only where it is given.
        hashed = {*_FIRST_FIELDS.split(), *self.asked.model_dump(exclude_defaults=True)}
        asked = self.asked.model_copy(update={"cwd": str(self.workspace)}).model_dump(mode="json", include=hashed)
        earlier = self.earlier and (self.earlier.run.id, self.earlier.text)
        return sha256(json.dumps([asked, earlier], sort_keys=True).encode()).hexdigest()


def make_order(
    config: Config, home: Path, asked: Task, caller: Caller, earlier: Earlier | None = None, *, is_review: bool = False
) -> Order:
    """Raises for all that can be known to be wrong before anything starts."""
    agent = find_agent(config, asked.agent)
    workspace = _folder(asked.cwd, caller.folder)
    checkout = checkout_root(workspace)
    task = asked.model_copy(update={**_inherited(config, agent, caller, earlier), **_settings(asked)})
    check_rights(task)
    task = _with_paths_settled(task, asked, workspace, (config.defaults, agent.profile, earlier and earlier.task))
    from_config = {**_settings(config.defaults), **_settings(agent.profile)}
    # An earlier run's `setup` was its own caller's to ask for, not this one's.
    is_callers_setup = task.setup != from_config.get("setup")
    for ceiling in caller.ceilings:
        task = ceiling.bound(task, asked.model_fields_set, workspace)
        if task.setup and is_callers_setup:
            ceiling.check_unconfined("setup", task.setup, workspace)
    if task.access == "full":
        if asked.hide or asked.protect:
            raise InvalidInput("access: nothing can hold `protect` and `hide` under `full`. Use `edit`")
        task = task.model_copy(update={"hide": [], "protect": []})
    if guards := {name: getattr(task, name) for name in ("protect", "hide", *INHERITED_RIGHTS) if getattr(task, name)}:
        # Together they may be more than a stored task can hold.
        parse(TaskSettings, guards)
    settled = {"agent": agent.name, "cwd": str(workspace)}
    task = task.model_copy(update={**settled, "ask": caller.can_ask if task.ask is None else task.ask})
    max_depth = min(config.limits.max_depth, caller.max_depth or config.limits.max_depth)
    if not is_review and caller.depth + (2 if task.role == "orchestrator" else 1) > max_depth:
        what = "role: an orchestrator's children" if caller.depth < max_depth else "This run"
        raise Refused(f"{what} would be past max_depth ({max_depth})")
    if task.base and asked.workspace != "in_place":
        task = task.model_copy(update={"workspace": "worktree"})
    _check_parts(config, task, checkout)
    needs = Needs(
        task.access,
        workspace,
        checkout or workspace,
        home,
        is_trusted=config.trusts(checkout or workspace),
        model=task.model,
        effort=task.effort,
        mcp_servers=_servers(config, task),
        max_cost_usd=task.max_cost_usd,
        can_ask=bool(task.ask),
        allow_hosts=tuple(task.allow_hosts),
        allow_paths=tuple(map(Path, task.allow_paths)),
        hide=tuple(task.hide),
        protect=tuple(task.protect),
    )
    choices = _choices(config, task, agent, needs, earlier, is_enclosed=caller.is_enclosed)
    if task.verify and not task.ask and not all(can_confine(choice.agent) for choice in choices):
        _check_unconfined_verify(task.verify, task, workspace)
    if task.workspace == "worktree" and earlier and choices[0].needs.earlier_session and not earlier.memo.worktree:
        raise InvalidInput("workspace: a session goes on in its own folder. Hand it to another agent for a worktree")
    attachments = read_attachments(task.files, workspace)
    return Order(
        task,
        asked,
        choices,
        workspace,
        checkout,
        attachments,
        caller,
        max_depth,
        earlier,
        is_review,
        setup_is_users=not (caller.is_model and is_callers_setup),
        base=_commit(task.base, checkout) if task.base and checkout else None,
    )


def _inherited(config: Config, agent: Agent, caller: Caller, earlier: Earlier | None) -> dict[str, Any]:
    fields = {**_settings(config.defaults), **_settings(agent.profile)}
    if caller.is_model and caller.ceilings:
        # Whoever set a model's ceiling meant its children to have those commands, paths and hosts.
        for name in INHERITED_RIGHTS:
            fields[name] = list(dict.fromkeys([*fields.get(name, ()), *map(str, getattr(caller.ceilings[-1], name))]))
    if earlier is None:
        return fields
    # Files are in the session already and may be gone, and whether a person can answer is new each time.
    dropped = {"files", "ask"} | (
        set() if agent.name == earlier.run.agent == earlier.task.agent else {"model", "effort"}
    )
    return fields | {name: getattr(earlier.task, name) for name in TaskSettings.model_fields.keys() - dropped}


def _with_paths_settled(task: Task, asked: Task, workspace: Path, layers: Sequence[TaskSettings | None]) -> Task:
    """What any layer protects or hides stays so. A path to read is resolved now, so that no link can move it later."""
    fields = {
        name: list(dict.fromkeys(glob for layer in (*layers, asked) if layer for glob in getattr(layer, name)))
        for name in ("protect", "hide")
    }
    paths = [os.path.realpath(workspace / os.path.expanduser(path)) for path in task.allow_paths]
    if asked.allow_paths and (missing := next((path for path in paths if not os.path.exists(path)), None)):
        raise InvalidInput(f"allow_paths: {missing} does not exist. Name files and folders, not globs")
    return task.model_copy(update={**fields, "allow_paths": paths})


def _settings(layer: TaskSettings | None) -> dict[str, Any]:
    if layer is None:
        return {}
    return {name: getattr(layer, name) for name in layer.model_fields_set & TaskSettings.model_fields.keys()}


def _check_parts(config: Config, task: Task, checkout: Path | None) -> None:
    if task.workspace == "worktree" and checkout is None:
        raise InvalidInput(f"workspace: {task.cwd} is not in a git checkout, so it can have no worktree")
    if task.base and task.workspace != "worktree":
        raise InvalidInput("base: a run that starts from a ref needs a worktree, so it cannot be `in_place`")
    for field in ("verify", "setup"):
        if STORED_MARK in (getattr(task, field) or ""):
            raise InvalidInput(f"{field}: it held a secret that is not in this environment. Give it again")
    if task.reviewer:
        find_agent(config, task.reviewer, "reviewer")
    if task.output_schema is not None:
        from acp_broker.runs.checks.output import check_schema

        check_schema(task.output_schema)


def _commit(ref: str, checkout: Path) -> str:
    try:
        named = ["rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
        return run_git(named, checkout, {}).decode().strip()
    except Unmeasurable:
        raise InvalidInput(f"base: {checkout} has no branch, tag or commit {ref!r}") from None


def _check_unconfined_verify(command: str, task: Task, workspace: Path) -> None:
    """With nobody to ask, it is better refused now than after the work."""
    rights = Rights(task.access, workspace, tuple(task.allow_commands), allow_paths=tuple(map(Path, task.allow_paths)))
    if refusal := decide(Action("execute", "verify", command), rights):
        mend = f"give `allow_commands` {list(refusal.allow_command)}" if refusal.allow_command else "use access `full`"
        raise Refused(
            f"verify: there is no sandbox, so {command!r} would run the agent's code with your rights. "
            f"To allow that, {mend}. `acp-broker doctor` says how to get a sandbox"
        )


def _servers(config: Config, task: Task) -> dict[str, McpServer]:
    for name in task.mcp_servers:
        if name not in config.mcp_servers:
            raise InvalidInput(f"mcp_servers: the config has no {name!r}, {suggestion(name, config.mcp_servers)}")
    servers = {name: config.mcp_servers[name] for name in task.mcp_servers}
    # Its command is known once the run has an id.
    return servers | ({DELEGATION_SERVER: McpServer.model_construct()} if task.role == "orchestrator" else {})


def _choices(
    config: Config, task: Task, agent: Agent, needs: Needs, earlier: Earlier | None, *, is_enclosed: bool
) -> tuple[Choice, ...]:
    choices = [Choice(agent, needs)]
    if earlier and agent.name == earlier.run.agent:
        memo, usage = earlier.memo, earlier.run.usage
        cost = memo.earlier_cost + ((usage and usage.cost_usd) or 0) if memo.session else 0
        choices = [Choice(agent, needs._replace(earlier_session=memo.session, earlier_cost=cost))]
    for other in (find_agent(config, name, "fallback") for name in task.fallback if name != agent.name):
        # One vendor's model names mean nothing to another's agent.
        choices.append(Choice(other, needs._replace(model=other.profile.model, effort=other.profile.effort)))
    if is_enclosed:
        choices = [choice._replace(agent=_under_bubblewrap(choice.agent)) for choice in choices]
    for choice in choices:
        try:
            fit(*choice, {})
        except AgentFailure as failure:
            raise InvalidInput(f"{failure.message} {failure.hint}") from None
    return tuple(choices)


def _under_bubblewrap(agent: Agent) -> Agent:
    """A child must be no way out of its parent's sandbox."""
    return agent._replace(profile=agent.profile.model_copy(update={"launcher": ["bubblewrap"]}))


def _folder(given: str | None, base: Path | None) -> Path:
    try:
        folder = Path(os.path.realpath(Path(base or ".", os.path.expanduser(given or ".")), strict=True))
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        str(folder).encode()
    except OSError as error:
        raise InvalidInput(f"cwd: {given or 'this folder'}: {error.strerror}. Name a folder that exists") from None
    except UnicodeEncodeError:
        raise InvalidInput("cwd: its path is not UTF-8, so no agent can be told of it") from None
    return folder
