"""A broker that takes one call on standard input, answers with the run's id, and lives as long as that run."""

import json
import os
import sys
from contextlib import suppress
from typing import Any

import anyio

from acp_broker.broker.broker import Broker
from acp_broker.broker.operations import perform
from acp_broker.contract.config import Config
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.model import parse
from acp_broker.interfaces.lifetime import stopping_on_signals


def _answer(**fields: Any) -> None:
    # The caller may be gone, and the run does not depend on it.
    with suppress(OSError):
        os.write(1, json.dumps(fields).encode())
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1):
        os.dup2(nowhere, standard)


async def _serve(call: dict[str, Any]) -> None:
    settings = {**call["settings"], "config": parse(Config, call["settings"]["config"])}
    async with Broker(**settings) as broker, stopping_on_signals(broker, lambda: False):
        run: Any = await perform(broker, call["method"], call["params"])
        _answer(id=run.id)
        await broker.idle()


if __name__ == "__main__":
    # The first process ends at once, so that the caller has no child to wait for.
    if os.fork():
        os._exit(0)
    try:
        anyio.run(_serve, json.load(sys.stdin.buffer))
    except BrokerError as error:
        _answer(type=type(error).__name__, message=str(error))
