"""What a shell's wildcards may stand for."""

import os

from acp_broker.access.paths import Boundary, list_folder
from acp_broker.access.patterns import word_matches
from acp_broker.access.shell import ANY_CHAR, BRACKET, HOME, STAR, STATUS

_MAX_MATCHES = 2000


def expand(word: str, cwd: str, boundary: Boundary) -> list[str] | None:
    """Errs towards more matches. None if they cannot be told, or if one passes for an option."""
    if any(mark in word for mark in (HOME, BRACKET, STATUS, STAR * 2)):
        return None
    parts = word.replace(ANY_CHAR, STAR).split("/")
    first_glob = next((index for index, part in enumerate(parts) if STAR in part), None)
    if first_glob is None:
        return [word]
    found = ["".join(f"{part}/" for part in parts[:first_glob])]
    for part in parts[first_glob:]:
        if not all(boundary.may_read(path, cwd) for path in found):
            return None
        found = [os.path.join(path, name) for path in found for name in _names(part, os.path.join(cwd, path))]
        if len(found) > _MAX_MATCHES:
            return None
    return None if any(path.startswith("-") for path in found) else found


def _names(part: str, folder: str) -> list[str]:
    if STAR not in part:
        return [part]
    dots = [".", ".."] if part.startswith(".") else []  # dash and older bash match them
    return [name for name in (*dots, *list_folder(folder)) if word_matches(part, name)]
