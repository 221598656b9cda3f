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
    from acp_broker.contract.calls import TextPage

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_option = click.option("--config", metavar="FILE", help="The config file.")


def ceiling_options(command: Callable[..., T]) -> Callable[..., T]:
    """Flags for the most that tasks may ask for, passed on as `Broker` takes them."""

    def listed(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
        return list(values) or None

    repeatable: dict[str, Any] = {"multiple": True, "callback": listed}
    for option in (
        click.option("--root", "roots", metavar="FOLDER", help="A folder that tasks may work in.", **repeatable),
        click.option("--hide", metavar="GLOB", help="What they may not read.", **repeatable),
        click.option("--protect", metavar="GLOB", help="What they may not change.", **repeatable),
        click.option("--allow-host", "allow_hosts", metavar="HOST", help="What they may reach.", **repeatable),
        click.option("--allow-path", "allow_paths", metavar="PATH", help="What else they may read.", **repeatable),
        click.option(
            "--allow-command",
            "allow_commands",
            metavar="PATTERN",
            help="What they may run outside the sandbox.",
            **repeatable,
        ),
        click.option("--access", metavar="read|edit|full", help="The highest access that tasks may have."),
    ):
        command = option(command)
    return command


def chosen_config(path: str | None) -> Config:
    return load_checked_config(path or click.get_current_context().find_root().params["config"])


def with_broker(
    config: Config, work: Callable[[Broker], Awaitable[T]], *, keep_warm: bool = False, **settings: Any
) -> T:
    import anyio

    from acp_broker.broker.broker import Broker

    async def main() -> T:
        async with Broker(config, keep_warm=keep_warm, **settings) as broker:
            gc.freeze()
            gc.enable()
            return await work(broker)

    return anyio.run(main)


def show(text: str, *, end: str = "\n") -> None:
    sys.stdout.write(printable(text) + end)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


async def show_pages(fetch: Callable[[int], Awaitable[TextPage]], *, is_exact: bool = False) -> None:
    cursor: int | None = 0
    last = ""
    while cursor is not None:
        page = await fetch(cursor)
        sys.stdout.write(page.text if is_exact else printable(page.text))
        cursor, last = page.next_cursor, page.text or last
    if last and not last.endswith("\n"):
        show("")


def show_json(value: Any) -> None:
    # JSON escapes ESC and its kind, but not DEL and the C1 controls, which terminals also obey.
    sys.stdout.write(to_json(value).decode().translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}) + "\n")
