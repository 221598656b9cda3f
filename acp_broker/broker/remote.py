"""Calling the broker in another process."""

from pathlib import Path
from typing import Any

from acp_broker.contract import errors
from acp_broker.rpc import sockets
from acp_broker.rpc.errors import Disconnected, RpcError


class Unreachable(errors.Refused):
    pass


async def call_broker(socket: Path, method: str, params: dict[str, Any]) -> Any:
    """The result as JSON. An error is raised as it was there."""
    try:
        return await sockets.call(socket, method, params)
    except RpcError as error:
        raise as_broker_error(error.data, error.message) from None
    except (OSError, Disconnected):
        raise Unreachable("The run's broker does not answer") from None


def as_broker_error(data: Any, message: str) -> errors.BrokerError:
    kind = getattr(errors, data["type"], errors.Refused) if isinstance(data, dict) else errors.BrokerError
    return kind(message)
