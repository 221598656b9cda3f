"""What the model has started and not yet had the result of. It tells a call that is sent again from a new one."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any


@dataclass
class Start:
    ids: list[str]
    was_answered: bool = False
    """Whether a reply has told the model of these runs."""


class Ledger:
    def __init__(self) -> None:
        self.owed: dict[str, None] = {}
        """Runs whose results no reply has carried, oldest first."""
        self._starts: dict[bytes, Start] = {}

    def find(self, request: Any) -> Start | None:
        return self._starts.get(_fingerprint(request))

    def add(self, request: Any, ids: list[str]) -> Start:
        self.owed |= dict.fromkeys(ids)
        start = self._starts[_fingerprint(request)] = Start(ids)
        return start

    def settle(self, ids: Iterable[str]) -> None:
        """Once all of a call's results are delivered, the same call is a deliberate repeat."""
        for run_id in ids:
            self.owed.pop(run_id, None)
        self._starts = {key: start for key, start in self._starts.items() if not self.owed.keys().isdisjoint(start.ids)}


def _fingerprint(request: Any) -> bytes:
    return sha256(json.dumps(request, sort_keys=True).encode()).digest()
