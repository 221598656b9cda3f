"""Running a task's `verify` on what a merge would give, in a copy of its own, for a run that has ended."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from acp_broker.agents.fit import fit
from acp_broker.contract.config import Config
from acp_broker.contract.run import Check, Run
from acp_broker.runs.checks.command import run_setup
from acp_broker.runs.checks.judges import verify_in_time
from acp_broker.runs.in_copy import working_in
from acp_broker.runs.order import Order
from acp_broker.runs.record.recall import redactor_now
from acp_broker.runs.record.store import Store
from acp_broker.runs.state import Reporting, RunState
from acp_broker.runs.workspace.copies import Copy
from acp_broker.runs.worktrees import WorktreeRegistry, in_git


class Trial:
    def __init__(self, copy: Copy, origins: list[Path], config: Config, store: Store) -> None:
        self.copy = copy
        self._origins = origins
        self._config = config
        self._store = store

    async def verify(self, run: Run, order: Order) -> Check:
        """The run's transcript gets the verdict."""
        choice, config = working_in(self.copy.path, order.choices[0], self._origins), self._config
        reporting = Reporting(config.limits, self._store, lambda _: None)
        state = RunState(run, order, reporting, redactor_now(config, [run.agent]), None, lambda _: None)
        state.permissions.rights = fit(*choice, {}).rights
        try:
            if setup := order.task.setup:
                # Whoever gave it is not known any more.
                given = (layer.setup for layer in (config.defaults, choice.agent.profile) if layer)
                with anyio.move_on_after(order.task.timeout):
                    await run_setup(
                        setup, choice, state, [], is_users=setup in given, is_enclosed=order.caller.is_enclosed
                    )
            check = await verify_in_time(choice, state, [])
            state.recorder.note("check", f"{check.name} {check.verdict}")
        finally:
            state.recorder.close()
        return check


@asynccontextmanager
async def trial(root: Path, name: str, config: Config, store: Store) -> AsyncIterator[Trial]:
    """A copy of `root` as it is now. Nothing that is done in it is kept."""
    registry = WorktreeRegistry(store, config)
    apart, copy = registry.named(f"{name}-check", root, ""), None
    try:
        copy = await registry.create(apart)
        yield Trial(copy, [root, *registry.origins(root)], config, store)
    finally:
        await registry.remove(apart, copy, await in_git(copy.look, "") if copy else None)
