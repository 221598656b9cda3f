"""Giving a run a broker of its own, which outlives the one that was asked."""

import sys
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import anyio
from pydantic_core import from_json, to_json

from acp_broker.broker.remote import as_broker_error
from acp_broker.contract.config import Config
from acp_broker.contract.errors import BrokerError
from acp_broker.runs.caller import Ceiling


async def detach(config: Config, home: Path, ceiling: Ceiling | None, method: str, params: dict[str, Any]) -> str:
    """Have a new process make this call, and return the id of the run that it started."""
    settings: dict[str, Any] = {"config": config.model_dump(exclude_unset=True), "home": home, "keep_warm": False}
    if ceiling:
        settings |= {name: value for name, value in ceiling._asdict().items() if name != "mcp_servers"}
    # Through a pipe, since a config can hold secrets. It lets go of the pipes once it has answered.
    done = await anyio.run_process(
        [sys.executable, "-P", "-m", "acp_broker.interfaces.detached"],
        input=to_json({"settings": settings, "method": method, "params": params}),
        stderr=DEVNULL,
        check=False,
        start_new_session=True,
    )
    if not done.stdout:
        raise BrokerError("The detached broker ended before it had accepted the run")
    answer = from_json(done.stdout)
    if "id" not in answer:
        raise as_broker_error(answer, answer["message"])
    return str(answer["id"])
