"""Finding and awaiting runs, whichever process owns them, as far as one caller may."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio

from acp_broker.broker.records import Records
from acp_broker.broker.supervisor import Supervisor
from acp_broker.contract import calls
from acp_broker.contract.errors import StorageError
from acp_broker.contract.run import LIVE_STATUSES, Run, Status
from acp_broker.runs.caller import Caller
from acp_broker.runs.live import LiveRun
from acp_broker.runs.record.store import Store
from acp_broker.support.concurrency import background

POLL_INTERVAL = 0.05
_DYING_TIME = 3
_RELAY_INTERVAL = 0.25


def is_final(status: Status) -> bool:
    return status not in LIVE_STATUSES


def needs_attention(status: Status) -> bool:
    return is_final(status) or status == "waiting"


class View(Records):
    def __init__(self, store: Store, supervisor: Supervisor, caller: Caller) -> None:
        super().__init__(store, caller)
        self.supervisor = supervisor

    def resolve(self, prefix: str) -> str:
        is_known = not self.caller.is_model and isinstance(prefix, str) and prefix in self.supervisor.live
        return prefix if is_known else super().resolve(prefix)

    def freshest(self, stored: Run) -> Run:
        return self.get(stored.id) if stored.id in self.supervisor.live else stored

    def get(self, run_id: str) -> Run:
        live = self.supervisor.live.get(run_id)
        return live.snapshot() if live else self.supervisor.unstored.get(run_id) or self.store.get(run_id)

    def status_of(self, run_id: str) -> Status:
        live = self.supervisor.live.get(run_id)
        return live.state.run.status if live else self.store.standing(run_id)[0]

    async def until(self, run_id: str, fits: Callable[[Status], bool]) -> None:
        if live := self.supervisor.live.get(run_id):
            if fits is not is_final:
                await live.state.changed.until(lambda: fits(live.state.run.status))
            if fits is is_final or live.state.run.is_final:
                await live.finished.wait()
            return
        # Another process owns it. If that is this one after all, the run's result could not be stored.
        while (standing := self.store.standing(run_id))[1] and not fits(standing[0]):  # noqa: ASYNC110
            await anyio.sleep(POLL_INTERVAL)

    async def wait(self, run_ids: Sequence[str], mode: calls.WaitMode, timeout: float | None) -> list[Run]:
        """Until all or any are final, or one has a question."""
        left, enough = set(run_ids), anyio.Event()

        async def watch(run_id: str) -> None:
            await self.until(run_id, needs_attention)
            left.discard(run_id)
            if mode == "any" or not left or self.status_of(run_id) == "waiting":
                enough.set()

        with anyio.move_on_after(timeout):
            async with background() as tasks:
                for run_id in left:
                    tasks.start_soon(watch, run_id)
                await enough.wait()
        return [self.get(run_id) for run_id in run_ids]

    async def ask_owner(self, run_id: str, method: str, /, **params: Any) -> Any:
        """Pass a call on to the process that has the run. None if the run is final, or becomes so meanwhile."""
        from acp_broker.broker.remote import Unreachable, call_broker

        _, owner = self.store.standing(run_id)
        try:
            return owner and await call_broker(self.store.socket_of(owner), method, {"id": run_id, **params})
        except Unreachable:
            with anyio.move_on_after(_DYING_TIME):
                await self.until(run_id, is_final)
                return None
            raise

    async def relay_news(self, run_id: str) -> None:
        """Announce another process's run as if it were one of ours."""
        asked = None
        with suppress(StorageError):
            while not (run := self.get(run_id)).is_final:
                self.supervisor.announce("question" if run.question and run.question != asked else "progress", [run])
                asked = run.question
                await anyio.sleep(_RELAY_INTERVAL)
            self.supervisor.announce("finished", [run])

    def is_over(self, run_id: str) -> bool:
        return run_id not in self.supervisor.live and self.store.standing(run_id)[1] is None

    def own(self, run_id: str) -> LiveRun | None:
        return self.supervisor.live.get(run_id)
