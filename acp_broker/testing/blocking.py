"""The broker for tests that are not async."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle


class Blocking:
    """A `Broker` or `RunHandle` whose methods block. Runs go on between calls, in a thread of their own."""

    def __init__(self, portal: BlockingPortal, target: Broker | RunHandle) -> None:
        self._portal = portal
        self._target = target

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return member
        return lambda *arguments, **keys: self._wrap(self._portal.call(partial(member, *arguments, **keys)))

    def _wrap(self, result: object) -> object:
        if isinstance(result, list):
            return list(map(self._wrap, result))
        if isinstance(result, AsyncIterator):
            return iter(partial(self._portal.call, _next_of, result), None)
        return Blocking(self._portal, result) if isinstance(result, RunHandle) else result


@contextmanager
def blocking_broker() -> Iterator[Blocking]:
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Broker()) as broker:
        yield Blocking(portal, broker)


async def _next_of(iterator: AsyncIterator[object]) -> object:
    return await anext(iterator, None)
