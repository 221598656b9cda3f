"""Checking agents with a real handshake and no model call."""

import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import get_args

import anyio

from acp_broker.access.sandbox import bubblewrap
from acp_broker.agents.catalog import Agent, agent_names, find_agent
from acp_broker.agents.connect import connect, serving_shell
from acp_broker.agents.environment import known_secrets
from acp_broker.agents.failure import AgentFailure, hint_for
from acp_broker.agents.file_tools import FileToolGuard
from acp_broker.agents.fit import fit
from acp_broker.agents.needs import Needs
from acp_broker.agents.recipe import start_agent
from acp_broker.agents.session import Place
from acp_broker.contract.calls import Checkup, Problem
from acp_broker.contract.config import Config
from acp_broker.contract.events import Action, AgentEvent, Form
from acp_broker.contract.task import Access
from acp_broker.runs.record.redaction import Redactor
from acp_broker.support.text import clip

_ONLY_A_CHECKUP = "This is only a checkup."


class _Deaf:
    file_tools: FileToolGuard | None = None
    paused: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    has_lent_a_path = False

    async def place(self, command: str, cwd: str) -> Place:
        return Place(refusal=_ONLY_A_CHECKUP)

    async def judge_host(self, host: str) -> str:
        return _ONLY_A_CHECKUP

    def note_folder(self, folder: str) -> None:
        pass

    def note_taken_back(self, name: str, kept_at: Path | None) -> str:
        return _ONLY_A_CHECKUP

    def fail(self, failure: AgentFailure) -> None:
        pass

    def observe(self, event: AgentEvent) -> None:
        pass

    def caught_up(self) -> None:
        pass

    async def judge(self, action: Action) -> str:
        return _ONLY_A_CHECKUP

    async def fill_in(self, form: Form) -> None:
        return None


async def examine_all(config: Config, home: Path, name: str | None) -> list[Checkup]:
    agents = [find_agent(config, each) for each in ([name] if name else agent_names(config))]
    if name is None:
        wanted = [agent for agent in agents if agent.is_available or agent.name in config.agents]
        real = [agent for agent in wanted if agent.name != "stub"]
        agents = real or [find_agent(config, "claude")]
    found: dict[str, Checkup] = {}
    at_once = anyio.Semaphore(config.limits.max_concurrent)

    async def examine(agent: Agent) -> None:
        async with at_once:
            with tempfile.TemporaryDirectory(prefix="acp-broker-doctor-") as folder:
                found[agent.name] = await _examine(config, agent, Path(folder).resolve(), home)

    async with anyio.create_task_group() as tasks:
        for agent in agents:
            tasks.start_soon(examine, agent)
    return [found[agent.name] for agent in agents]


async def _examine(config: Config, agent: Agent, folder: Path, home: Path) -> Checkup:
    needs = Needs("full", folder, folder, home, model=agent.profile.model, effort=agent.profile.effort)
    levels = {level: _enforcer(agent, needs._replace(access=level)) for level in get_args(Access)}
    checkup = Checkup(agent=agent.name, access=levels, problems=_sandbox_problems(agent))
    level: Access = "full" if agent.adapter.terminal or levels["edit"].startswith("refused") else "edit"
    try:
        if fit(agent, needs._replace(access=level), {}).enclosure:
            # It would put empty settings files in place, and a checkup changes none.
            agent = agent._replace(profile=agent.profile.model_copy(update={"launcher": ["none"]}))
        started, deaf = start_agent(agent, needs._replace(access=level, is_checkup=True)), _Deaf()
        session = connect(started, config.limits, deaf)
        async with serving_shell(started, deaf, folder, config.limits.startup_timeout) as proof, session.running():
            facts = await session.open("")
            await proof()
        checkup = checkup.model_copy(
            update={
                "version": facts.version,
                "model": session.model,
                "credential": facts.credential,
                "steering": facts.steering,
            }
        )
        if facts.is_logged_out:
            raise AgentFailure("auth", "It is not logged in.", hint_for("auth", agent.adapter.login))
    except AgentFailure as failure:
        message = clip(Redactor(known_secrets([agent], ())).text(failure.message), 1000)
        return checkup.model_copy(
            update={"problems": [Problem(message=message, mend=_mend(agent, failure)), *checkup.problems]}
        )
    return checkup


def _sandbox_problems(agent: Agent) -> list[Problem]:
    if sys.platform != "linux" or agent.profile.launcher or not (fault := bubblewrap.fault()):
        return []
    message = f"There is no sandbox ({fault}), so commands must be allowed one by one, and so must `verify`."
    return [Problem(message=message, mend=f'{bubblewrap.mend()} To do without, set `launcher = "none"`.')]


def _mend(agent: Agent, failure: AgentFailure) -> str:
    # A checkup is no run, so it leaves no logs to look at.
    if "acp-broker logs" in failure.hint:
        return f"Run the agent's command by hand to see why it does not start: `{shlex.join(agent.adapter.command)}`."
    return failure.hint


def _enforcer(agent: Agent, needs: Needs) -> str:
    try:
        fitted = fit(agent, needs, {})
    except AgentFailure as failure:
        return f"refused. {failure.message} {failure.hint}"
    return "unrestricted" if needs.access == "full" and not fitted.enclosure else fitted.describe()
