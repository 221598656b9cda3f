"""Dispatch of incoming requests. Imported at the first one, since jsonrpcserver is slow to load."""

import warnings
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, cast

from acp_broker.contract.errors import BrokerError
from acp_broker.rpc.errors import INVALID_PARAMS, RpcError

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    from jsonrpcserver import Error, Result, Success, async_dispatch_to_serializable

Handler = Callable[[dict[str, Any]], Awaitable[Any]]


async def dispatch(request: dict[str, Any], handlers: Mapping[str, Handler]) -> Any:
    """The response to a well-formed request, or None for a notification."""
    name, params = request["method"], request.get("params")

    async def call() -> Result:
        if params and not isinstance(params, dict):
            return Error(INVALID_PARAMS, "params should be an object: they are named, not positional")
        try:
            return Success(await handlers[name](params or {}))
        except RpcError as error:
            return Error(error.code, error.message, error.data)
        except BrokerError as error:
            return Error(error.code, str(error), {"type": type(error).__name__})

    # Params travel in the closure: as keyword arguments, the other side's keys could clash with ours.
    envelope = {key: request[key] for key in ("method", "id") if key in request}
    return await async_dispatch_to_serializable(
        "",
        cast(Any, {name: call} if name in handlers else {}),
        deserializer=lambda _: envelope,
        validator=lambda checked: checked,
    )
