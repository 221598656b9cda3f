"""Writers to one checkout that were asked for together."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import anyio

from acp_broker.contract.run import Check
from acp_broker.runs.order import Order
from acp_broker.support.concurrency import Signal


class Batch:
    """They start from one snapshot, and each `verify` among them runs once more when all have merged."""

    def __init__(self, size: int) -> None:
        self.snapshot: str | None = None
        self.turn = anyio.Lock()
        self.size = size
        self._done: set[object] = set()
        self._changed = Signal()
        self._verdicts: dict[tuple[str | None, str | None], Check] = {}

    def leave(self, member: object) -> None:
        """`member` will merge nothing more."""
        self._done.add(member)
        self._changed.fire()

    async def verdict(self, order: Order, verify: Callable[[], Awaitable[Check]]) -> Check:
        await self._changed.until(lambda: len(self._done) >= self.size)
        async with self.turn:
            key = (order.task.verify, order.task.cwd)
            if key not in self._verdicts:
                self._verdicts[key] = await verify()
            return self._verdicts[key]


def batches_of(orders: Sequence[Order]) -> list[Batch | None]:
    roots = [order.checkout if order.is_writer and order.task.workspace != "in_place" else None for order in orders]
    batches = {root: Batch(size) for root, size in Counter(roots).items() if root and size > 1}
    return [batches.get(root) if root else None for root in roots]
