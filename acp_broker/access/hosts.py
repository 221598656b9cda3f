"""`allow_hosts` patterns: `docs.example.com`, `*.example.com`, `localhost:5432` or `*`."""

import re
from collections.abc import Iterable

ANY_HOST = "*"
_PATTERN = r"(?P<name>(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])\.?(?::(?P<port>\d{1,5}))?"
_THIS_MACHINE = ("localhost", "127.0.0.1", "[::1]")


def check_host(pattern: str) -> None:
    if pattern == ANY_HOST:
        return
    name, port = _split(pattern)
    if not name or (port is not None and not 0 < port < 65536):
        raise ValueError(f"{pattern!r} should be like docs.example.com, *.example.com, localhost:5432 or *")
    if name == "localhost" and port is None:
        raise ValueError(f"{pattern!r} needs a port, as in localhost:5432")


def covers_host(patterns: Iterable[str], host: str) -> bool:
    """Whether they allow `host`, which is a name with a port, or another pattern."""
    name, port = _split(host)
    for pattern in patterns:
        allowed, only_port = _split(pattern)
        fits = name.endswith(allowed[1:]) if allowed.startswith("*") else name == allowed
        if pattern == ANY_HOST or (name and fits and only_port in (None, port)):
            return True
    return False


def local_ports(patterns: Iterable[str]) -> list[int]:
    return sorted({port for name, port in map(_split, patterns) if name == "localhost" and port})


def host_of(url: str) -> str | None:
    """With its port. None unless every URL parser would read the same."""
    found = re.match(rf"(https?)://({_PATTERN})(?:[/?#]|$)", url.lower(), re.ASCII)
    return found and f"{found['name']}:{found['port'] or (443 if found[1] == 'https' else 80)}"


def pattern_for(host: str) -> str:
    """The pattern that a person would write to allow it."""
    name, port = _split(host)
    return name if port in (80, 443) and name != "localhost" else f"{name}:{port}"


def _split(pattern: str) -> tuple[str, int | None]:
    found = re.fullmatch(_PATTERN, pattern.lower(), re.ASCII)
    if found is None:
        return "", None
    name = "localhost" if found["name"] in _THIS_MACHINE else found["name"]
    return name, int(found["port"]) if found["port"] else None
