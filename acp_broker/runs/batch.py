"""Writers to one checkout that were asked for together."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

import anyio

from acp_broker.contract.run import Check
from acp_broker.runs.order import Order
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.files import Version
from acp_broker.support.concurrency import Signal


class Batch:
    """They start from one state. If their checks differ, each runs once more when all have merged."""

    def __init__(self, orders: Sequence[Order]) -> None:
        self.began_as: dict[str, Version | None] = {}
        """The files that members have merged, as they were before."""
        self.has_one_check = len({(order.task.verify, order.task.cwd) for order in orders}) == 1
        self.turn = anyio.Lock()
        self.size = len(orders)
        self._done: set[object] = set()
        self._changed = Signal()
        self._verdicts: dict[tuple[str | None, str | None], Check] = {}

    def note_merge(self, changes: ChangeSet) -> None:
        self.began_as = {path: before for path, before, _ in changes.files} | self.began_as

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
        # A task that comes after others needs a start of its own, which has their changes.
        return order.step.name if order.step and order.step.has_predecessors else order.checkout

    groups = list(map(group, orders))
    fewest = 1 if orders and orders[0].step else 2
    members = defaultdict(list)
    for key, order in zip(groups, orders, strict=True):
        members[key].append(order)
    batches = {key: Batch(together) for key, together in members.items() if key and len(together) >= fewest}
    return [batches.get(key) for key in groups]
