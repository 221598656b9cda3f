"""The rules that a user or a repository has written for an agent, read in that agent's own format.

What only narrows holds whether or not the repository is trusted. Rules about files become globs, so that they hold for
commands too. The others are handed back to the agent, which knows best what they mean. Each module reads one format.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.access.globs import Rule
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.needs import Needs

_MAX_BYTES = 4 << 20
_STRING_OR_EXTRA = r'("(?:[^"\\]|\\.)*+")|'


class OwnRules(NamedTuple):
    hide: tuple[Rule, ...] = ()
    protect: tuple[Rule, ...] = ()
    allow_commands: tuple[str, ...] = ()
    """A trusted repository's. They spare a question, but take no command out of the sandbox unasked."""
    setup: Mapping[str, Any] = {}
    """A last layer for the agent's setup. It is the user's text, so no placeholder in it is filled."""


def read_rules(format_name: str, needs: Needs, env: Mapping[str, str]) -> OwnRules:
    rules: OwnRules = import_module(f"{__name__}.{format_name}").read(needs, env)
    return rules


def home_of(env: Mapping[str, str], variable: str, default: str) -> Path:
    return Path(env[variable]) if env.get(variable) else Path(env.get("HOME") or Path.home(), default)


def in_project(needs: Needs, *globs: str) -> Iterator[Path]:
    """A copy of the checkout lacks its ignored files, so the checkout itself is looked at too."""
    folders = (*needs.folders, *needs.original_folders)
    return (file for folder in folders if folder != Path.home() for glob in globs for file in sorted(folder.glob(glob)))


def text_of(file: Path) -> str:
    try:
        if not file.is_file():
            return ""
        if file.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise unreadable(file, error) from None


def table_of(file: Path) -> dict[str, Any]:
    """TOML, or JSON that may have comments and trailing commas."""
    return parse_table(text_of(file), file)


def parse_table(text: str, source: Path) -> dict[str, Any]:
    try:
        if source.suffix == ".toml":
            return tomllib.loads(text)
        for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*+[\]}])"):
            text = re.sub(
                _STRING_OR_EXTRA + extra, lambda found: found[1] or "\n" * found[0].count("\n"), text, flags=re.S
            )
        return table(json.loads((text.strip() and text) or "{}"))
    except (ValueError, RecursionError) as error:
        raise unreadable(source, error) from None


def table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = table(value).get(key)
    return value if isinstance(value, dict) else {}


def strings(value: Any) -> list[str]:
    items: Iterable[Any] = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and item and "\0" not in item]


def unreadable(file: Path, cause: object) -> AgentFailure:
    return AgentFailure("launch", f"{file} may hold deny rules, and cannot be read: {cause}.", "Correct that file.")
