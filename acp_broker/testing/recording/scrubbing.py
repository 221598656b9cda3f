"""Taking secrets and this machine's folders out of a cassette's entries, also where they were streamed in pieces."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from acp_broker.runs.record.redaction import MARK, Redactor

Slot = tuple[Any, Any]
"""A list or table, and the index or key of a string in it."""


class Scrubber:
    def __init__(self, secrets: Iterable[str], folders: Mapping[str, str]) -> None:
        """`folders` has the paths by their placeholders. Of two that are the same, the first counts."""
        self.redactor = Redactor(secrets)
        paths = {
            spelling: placeholder
            for placeholder, folder in reversed(list(folders.items()))
            for spelling in (folder.rstrip("/"), os.path.realpath(folder))
            if spelling.strip("/")
        }
        self._replacements = paths | dict.fromkeys(self.redactor.secrets, MARK)
        patterns = [*map(re.escape, self.redactor.secrets), *map(_whole_path, sorted(paths, key=len, reverse=True))]
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def scrub(self, entries: list[dict[str, Any]]) -> None:
        """In place. Strings at the same spot in frames of the same kind may be pieces of one text."""
        streams: dict[object, list[Slot]] = defaultdict(list)
        for entry in entries:
            for spot, slot in self._strings_in(entry, ()):
                if spot not in (("file",), ("base64",)):
                    streams[_kind_of(entry), spot].append(slot)
        for slots in streams.values():
            pieces = self._join_what_was_cut([holder[key] for holder, key in slots])
            for (holder, key), piece in zip(slots, pieces, strict=True):
                holder[key] = self._text(piece)

    def _text(self, text: str) -> str:
        # A secret can begin inside a path, where the one pattern would pass over it.
        return self._pattern.sub(lambda match: self._replacements[match[0]], self.redactor.whole(text))

    def _join_what_was_cut(self, pieces: list[str]) -> list[str]:
        """Move each cut that falls inside a secret or a path to its end."""
        whole, cuts = "".join(pieces), list(accumulate(map(len, pieces)))
        for match in self._pattern.finditer(whole):
            for index in range(bisect_right(cuts, match.start()), bisect_right(cuts, match.end() - 1)):
                cuts[index] = match.end()
        return [whole[start:end] for start, end in zip([0, *cuts], cuts, strict=False)]

    def _strings_in(self, holder: Any, spot: tuple[object, ...]) -> Iterator[tuple[object, Slot]]:
        if isinstance(holder, dict) and any(map(self._pattern.search, holder)):
            renamed = {self._text(key): value for key, value in holder.items()}
            holder.clear()
            holder.update(renamed)
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, str):
                yield (*spot, key), (holder, key)
            elif isinstance(value, dict | list):
                yield from self._strings_in(value, (*spot, key))


def _whole_path(path: str) -> str:
    # A short one, such as /tmp, is also the end of other paths.
    before = "" if path.count("/") > 1 else r"(?<![\w.-])"
    return rf"{before}{re.escape(path)}(?![\w-]|\.\w)"


def _kind_of(entry: dict[str, Any]) -> str:
    match entry:
        case {"agent": {"params": {"update": dict(update)} as params}}:
            return repr((params.get("sessionId"), update.get("sessionUpdate"), update.get("toolCallId")))
        case {"file": str(), "time": float()}:
            return str(id(entry))
    return ""
