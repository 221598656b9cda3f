"""The cassette format: JSON lines, a header and then what happened, in order. docs/testing.md describes it."""

import json
import os
import re

from .shapes import BYTE, ScenarioError, check, error_at
from .wire import Table

VERSION = 1
CWD, HOME, TMP = "{{@cwd}}", "{{@home}}", "{{@tmp}}"

# The key that says what an entry is, and the entry's shape.
ENTRIES: dict[str, Table] = {
    "client": {"client": dict},
    "agent": {"agent": dict},
    "stdout": {"stdout": str},
    "file": {"file": str, "text": str, "base64": str, "link": str, "deleted": True, "executable": bool},
    "exit": {"exit": BYTE, "stderr": str},
}
SETTERS = ("session/set_mode", "session/set_model", "session/set_config_option")
COURTESIES = ("authenticate", "session/set_title", "session/close")
"""Requests that one client sends and another does not, and that change nothing in what the agent does."""

Cassette = dict[str, Table]
"""The entries by their place, such as "line 2"."""


def header(agent: str | None, *, is_sandboxed: bool = False) -> Table:
    return {"cassette": VERSION, "agent": agent, **({"sandboxed": True} if is_sandboxed else {})}


def is_cassette(path: str) -> bool:
    return _read_header(path) is not None


def header_of(path: str) -> Table:
    """Empty for a file that is no cassette."""
    return _read_header(path) or {}


def load_cassette(path: str) -> Cassette:
    entries: Cassette = {}
    place = "line 1"
    try:
        if (version := header_of(path).get("cassette")) != VERSION:
            raise ScenarioError(f"this release plays version {VERSION}, not {version!r}; upgrade, or record again")
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                if number > 1 and line.strip():
                    place = f"line {number}"
                    entries[place] = _checked(json.loads(line))
    except (ScenarioError, ValueError, RecursionError) as error:
        raise ScenarioError(f"{path}: {place}: {getattr(error, 'msg', error)}") from error
    return entries


def is_optional(frame: Table) -> bool:
    """Whether a client may leave out this frame of the recorded one's."""
    return frame.get("method") in (*SETTERS, *COURTESIES)


def expected_of_client(cassette: Cassette) -> dict[str, str]:
    """The requests and notifications that a client must send, by place."""
    frames = {place: entry["client"] for place, entry in cassette.items() if "method" in entry.get("client", {})}
    return {place: frame["method"] for place, frame in frames.items() if not is_optional(frame)}


def is_plain_name(name: str) -> bool:
    """Git runs what its own folder tells it to, so a file there would be a way out too."""
    return "\0" not in name and {"", ".", "..", ".git"}.isdisjoint(name.lower().split("/"))


def _read_header(path: str) -> Table | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            line = file.readline(4096)
        found: Table | None = json.loads(line) if re.match(rb'[^{]{0,8}\{.*"cassette"\s*:', line) else None
    except (OSError, ValueError):
        return None
    return found if found and "cassette" in found else None


def _checked(entry: Table) -> Table:
    check(entry, dict, "")
    if (kind := next((key for key in ENTRIES if key in entry), None)) is None:
        raise ScenarioError(f"an entry has one of {', '.join(ENTRIES)}")
    check(entry, {"time": float, **ENTRIES[kind]}, "")
    if kind in ("client", "agent"):
        members: Table = {"id": (int, str, type(None)), "method": str}
        check({key: value for key, value in entry[kind].items() if key in members}, members, kind)
    if kind == "file":
        if not is_plain_name(entry["file"]):
            raise error_at("file", f"{entry['file']!r} is not a plain path inside the workspace")
        if len(entry.keys() & {"text", "base64", "link", "deleted"}) != 1:
            raise ScenarioError("a file has one of text, base64, link, deleted")
    return entry
