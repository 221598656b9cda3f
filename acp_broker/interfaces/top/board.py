"""The runs worth showing: the live ones, their families, and those that ended last."""

import time
from collections.abc import Collection

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import UnknownRun
from acp_broker.contract.run import Run

_MAX_LIVE = 10_000
_MAX_QUEUED = 500
_MAX_ENDED = 50


class Board:
    def __init__(self, broker: Broker) -> None:
        self.runs: dict[str, Run] = {}
        self.has_more_queued = False
        self._broker = broker
        self._last_live: dict[str, float] = {}

    async def refresh(self, keep: Collection[str] = ()) -> None:
        """The runs in `keep` stay however old they are."""
        earlier, found = self.runs, await self._list()
        for run in earlier.values():
            if run.id not in found:
                now = run if run.is_final else await self._broker.status(run.id)
                if now.status != "queued" or run.id in keep:
                    found[run.id] = now
            if not run.is_final:
                self._last_live[run.id] = time.time()
        self.runs = await self._choose(found, keep)
        self._last_live = {run_id: when for run_id, when in self._last_live.items() if run_id in self.runs}

    async def _list(self) -> dict[str, Run]:
        # Listed apart, or a long queue would crowd out the older runs that are at work.
        queued = await self._broker.list("queued", limit=_MAX_QUEUED)
        pages = [queued, *[await self._broker.list(status, limit=_MAX_LIVE) for status in ("running", "waiting")]]
        pages.append(await self._broker.list(limit=_MAX_ENDED))
        self.has_more_queued = queued.next_cursor is not None
        return {run.id: run for page in pages for run in page.runs}

    async def _choose(self, found: dict[str, Run], keep: Collection[str]) -> dict[str, Run]:
        live = {run.id for run in found.values() if not run.is_final}
        ended = sorted((run for run in found.values() if run.is_final), key=self._end_of)
        wanted = [run for run in found.values() if run.id in live or run.parent in live or run.id in keep]
        wanted += ended[-_MAX_ENDED:]
        chosen: dict[str, Run] = {}
        while wanted:
            run = wanted.pop()
            chosen[run.id] = run
            if run.parent and run.parent not in chosen:
                wanted += [found[run.parent]] if run.parent in found else await self._look_up(run.parent)
        return chosen

    async def _look_up(self, run_id: str) -> list[Run]:
        try:
            return [await self._broker.status(run_id)]
        except UnknownRun:
            # It is in another state folder.
            return []

    def _end_of(self, run: Run) -> float:
        return self._last_live.get(run.id, run.created_at + (run.duration or 0))
