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
    def group(order: Order) -> object:
        if not (order.checkout and order.is_writer) or order.task.workspace == "in_place":
            return None
        # A task that comes after others needs a snapshot of its own, which has their changes.
        return order.step.name if order.step and order.step.has_predecessors else order.checkout

    groups = list(map(group, orders))
    fewest = 1 if orders and orders[0].step else 2
    batches = {key: Batch(size) for key, size in Counter(groups).items() if key and size >= fewest}
    return [batches.get(key) for key in groups]
