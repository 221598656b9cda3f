"""Lenient reading of what an agent sends: a value of the wrong type counts as absent."""

from typing import Any


def at(value: Any, path: str | None) -> Any:
    """The value under the dotted `path`."""
    if path is None:
        return None
    if type(value) is dict and "." not in path:
        return value.get(path)
    for key in path.split("."):
        if key == "0" and isinstance(value, list):
            value = next(iter(value), None)
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, path: str | None) -> str | None:
    found = at(value, path)
    return found if isinstance(found, str) else None


def tables_at(value: Any, path: str) -> list[dict[str, Any]]:
    found = at(value, path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def amount_at(value: Any, path: str) -> float | None:
    found = at(value, path)
    return found if type(found) in (int, float) and 0 <= found < 2**53 else None
