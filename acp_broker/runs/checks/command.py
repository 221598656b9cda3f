"""Running a task's own command, `setup` or `verify`, where its agent works."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

from acp_broker.access.decision import runs_outside
from acp_broker.agents.adapter import ShellUse
from acp_broker.agents.environment import environment_for, secrets_filter, withheld_from
from acp_broker.agents.fit import can_confine, fit
from acp_broker.agents.recipe import make_private_folder
from acp_broker.contract.events import Action
from acp_broker.process.launch import Kept, Launch
from acp_broker.process.tree import run_to_end, start, starting
from acp_broker.runs.holding import TAKEN_BACK, sweeping
from acp_broker.runs.order import Choice
from acp_broker.runs.record.redaction import StreamRedactor
from acp_broker.runs.state import RunState
from acp_broker.support.text import some

_TAIL_CHARS = 8000
_START_PATIENCE = 120
# Both streams in one, so that they stay in order.
_JOINED = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"]
# It matches no script, so that the shell takes the check for no command of the model's, and just confines it.
_WHOLE = ShellUse.model_construct(command_pattern="(?!)")


class Outcome(NamedTuple):
    passed: bool
    report: str
    withheld: str = ""
    """What it had to do without, and the way to give it that."""
    has_run: bool = True


async def run_setup(
    command: str, choice: Choice, state: RunState, locks: list[int], *, is_users: bool, is_enclosed: bool
) -> Outcome:
    """The user's own gets their environment. One that a model gave gets what the model's commands get."""
    env = {
        name: value for name, value in os.environ.items() if name not in choice.agent.unset
    } | choice.agent.profile.env
    env = env if is_users else secrets_filter(choice.agent)(environment_for(choice.agent))
    return await _run(command, env, choice, state, locks, _enclosed if is_enclosed else _plain)


async def run_verify(command: str, choice: Choice, state: RunState, locks: list[int]) -> Outcome:
    """It runs code that the agent wrote, so it gets no more than the agent's commands do."""
    agent, needs = choice
    env = secrets_filter(agent)(environment_for(agent))
    named = state.permissions.rights._replace(
        workspace=needs.workspace, allow_commands=tuple(state.task.allow_commands)
    )
    is_confined = (
        needs.access != "full" and can_confine(agent) and not runs_outside(Action("execute", "", command), named)
    )
    if not can_confine(agent) and (reason := await state.permissions.judge_check(command)):
        return Outcome(False, f"`{state.redactor.text(command)}` did not run: {reason}", has_run=False)
    how = _confined if is_confined else _enclosed if state.permissions.is_enclosed else _plain
    outcome = await _run(command, env, choice, state, locks, how)
    return outcome._replace(withheld=_withheld(env, outcome.report, state, is_confined=is_confined))


def _withheld(env: Mapping[str, str], report: str, state: RunState, *, is_confined: bool) -> str:
    names = sorted(withheld_from(env), key=lambda name: name not in report)
    parts = (
        [f"It ran without {some(names)}: `--pass-env NAME`, or `pass_env` in a profile, gives it one."] if names else []
    )
    if is_confined:
        hosts = list(dict.fromkeys(host for denial in state.permissions.denied for host in denial.allow_hosts))
        parts.append(
            f"It ran in the sandbox, without {some(hosts) or 'the network'} (`allow_hosts`) or your files outside the "
            "project (`allow_paths`). If `allow_commands` names it, it runs outside."
        )
    return " ".join(parts)


async def _run(
    command: str, env: Mapping[str, str], choice: Choice, state: RunState, locks: list[int], how: "_How"
) -> Outcome:
    redactor = state.redactor
    tail, stream = "", StreamRedactor(redactor)

    def keep(text: str) -> None:
        nonlocal tail
        tail = (tail + stream.feed(text))[-_TAIL_CHARS:]

    launch = Launch(["/bin/sh", "-c", command], env, str(choice.needs.workspace))
    async with how(launch, choice, state) as kept:
        tree = await run_to_end(kept, keep, tuple(locks), state.folder)
    ending = f"could not start: {tree.launch_error}" if tree.launch_error else tree.describe_exit()
    return Outcome(tree.exit_code == 0, f"`{redactor.text(command)}` {ending}\n{tail}{stream.finish()}".strip())


_How = Callable[[Launch, Choice, RunState], AbstractAsyncContextManager[Kept]]


@asynccontextmanager
async def _plain(launch: Launch, choice: Choice, state: RunState) -> AsyncIterator[Kept]:
    yield start(launch._replace(argv=[*_JOINED, *launch.argv]))


@asynccontextmanager
async def _enclosed(launch: Launch, choice: Choice, state: RunState) -> AsyncIterator[Kept]:
    from acp_broker.agents.enclosure import enclose

    fitted = fit(*choice, {})._replace(enclosure="disk", commands=None)
    launch = launch._replace(argv=[*_JOINED, *launch.argv], scratch=str(make_private_folder(os.urandom(8).hex())))
    launch, enclosure = enclose(launch, *choice, fitted, is_agent=False)
    async with sweeping(enclosure, state):
        yield start(launch)


@asynccontextmanager
async def _confined(launch: Launch, choice: Choice, state: RunState) -> AsyncIterator[Kept]:
    """In a sandbox of its own, so that nothing which the agent left outside the workspace can make it pass."""
    from acp_broker.access.sandbox.start import add_shell
    from acp_broker.agents.shell_server import ShellServer

    scratch = make_private_folder(os.urandom(8).hex())
    launch = launch._replace(argv=[*_JOINED, str(scratch / "bin/bash"), "--", *launch.argv], scratch=str(scratch))
    with starting() as kept:
        launch, shell = add_shell(launch, kept, fit(*choice, {}).rights.boundary, confines=True)
        kept.start(launch)
    server = ShellServer(shell, _WHOLE, choice.agent, {}, state.permissions, state.folder / TAKEN_BACK)
    async with server.serving(_START_PATIENCE):
        yield kept
