"""JSON-RPC on standard input and output."""

from collections.abc import Sequence

import anyio

from acp_broker.broker.broker import Broker
from acp_broker.broker.operations import handlers_for
from acp_broker.contract.run import Run
from acp_broker.interfaces.lifetime import nobody_reads, stopping_on_signals
from acp_broker.rpc.peer import Peer
from acp_broker.rpc.pipes import non_blocking
from acp_broker.support.concurrency import background

_STDIN, _STDOUT = 0, 1
_LAST_WORDS_PATIENCE = 1


async def serve(broker: Broker) -> int:
    """Serve until the input ends or a signal comes, and return the exit code."""
    peer = Peer(_STDIN, _STDOUT, handlers_for(broker), broker.config.limits.max_frame_bytes)

    def announce(kind: str, runs: Sequence[Run]) -> None:
        if kind != "progress" or peer.outbox.is_empty:
            for run in runs:
                # A descendant is its own parent's business, but for a question, which needs a person.
                if kind == "question" or run.parent == broker.caller.parent:
                    peer.notify(f"run/{kind}", run)

    broker.watch(announce)
    with non_blocking(_STDIN, _STDOUT):
        async with peer.running(), stopping_on_signals(broker, nobody_reads) as stopped, background() as tasks:

            async def finish_after_input() -> None:
                await peer.finish_requests()
                broker.stop()
                await broker.idle()
                await peer.outbox.drain()
                stopped.event.set()

            tasks.start_soon(finish_after_input)
            await stopped.event.wait()
            await broker.idle()
            with anyio.move_on_after(_LAST_WORDS_PATIENCE):
                await peer.changed.until(lambda: not peer.requests_in_hand)
                await peer.outbox.drain()
    return 128 + stopped.signal if stopped.signal else 0
