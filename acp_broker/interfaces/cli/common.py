"""What the commands share."""

from __future__ import annotations

import gc
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from pydantic_core import to_json

from acp_broker.agents.catalog import load_checked_config
from acp_broker.contract.config import Config
from acp_broker.support.text import printable

if TYPE_CHECKING:
    from acp_broker.broker.broker import Broker

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_option = click.option("--config", metavar="FILE", help="The config file.")


def chosen_config(path: str | None) -> Config:
    return load_checked_config(path or click.get_current_context().find_root().params["config"])


def with_broker(config: Config, work: Callable[[Broker], Awaitable[T]], home: str | None = None) -> T:
    import anyio

    from acp_broker.broker.broker import Broker

    async def main() -> T:
        async with Broker(config, home=home) as broker:
            gc.freeze()
            gc.enable()
            return await work(broker)

    return anyio.run(main)


def show(text: str, *, end: str = "\n") -> None:
    sys.stdout.write(printable(text) + end)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show_json(value: Any) -> None:
    # JSON escapes ESC and its kind, but not DEL and the C1 controls, which terminals also obey.
    sys.stdout.write(to_json(value).decode().translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}) + "\n")
