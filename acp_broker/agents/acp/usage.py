"""Adding up a session's tokens and cost."""

from typing import Any

from acp_broker.agents.acp.shapes import amount_at, at, text_at
from acp_broker.contract.run import Usage

_TOKEN_KEYS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cached_read_tokens": "cachedReadTokens",
    "cached_write_tokens": "cachedWriteTokens",
    "total_tokens": "totalTokens",
}


class Meter:
    def __init__(self) -> None:
        self._tokens: dict[str, int] = {}
        self._cost: float | None = None
        self._missed_a_turn = False

    def add_turn(self, result: Any) -> None:
        counts = {name: amount_at(at(result, "usage"), key) for name, key in _TOKEN_KEYS.items()}
        # A sum that lacks a turn would pass for the whole.
        self._missed_a_turn |= not any(counts.values())
        for name, count in counts.items():
            if count is not None:
                self._tokens[name] = self._tokens.get(name, 0) + int(count)

    def note_cost(self, update: Any) -> None:
        if text_at(update, "cost.currency") == "USD":
            self._cost = amount_at(update, "cost.amount")

    @property
    def usage(self) -> Usage | None:
        tokens = {} if self._missed_a_turn else self._tokens
        return Usage(**tokens, cost_usd=self._cost) if tokens or self._cost is not None else None
