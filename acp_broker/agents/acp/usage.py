"""Adding up a session's tokens and cost, and noting which model they went to."""

from typing import Any

from acp_broker.agents.acp.shapes import amount_at, at, text_at
from acp_broker.agents.adapter import Dialect
from acp_broker.contract.run import Usage

_TOKEN_KEYS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cached_read_tokens": "cachedReadTokens",
    "cached_write_tokens": "cachedWriteTokens",
    "total_tokens": "totalTokens",
}


class Meter:
    def __init__(self, dialect: Dialect) -> None:
        self.model: str | None = None
        self._dialect = dialect
        self._tokens: dict[str, int] = {}
        self._cost: float | None = None
        self._is_partial = dialect.tokens == "unusable"

    def add_turn(self, result: Any) -> None:
        self.model = text_at(result, self._dialect.model_path_in_result) or self.model
        found = {name: amount_at(at(result, "usage"), key) for name, key in _TOKEN_KEYS.items()}
        counts = {name: int(count) for name, count in found.items() if count is not None}
        if self._dialect.input_includes_cached and "input_tokens" in counts:
            counts["input_tokens"] -= counts.get("cached_read_tokens", 0) + counts.get("cached_write_tokens", 0)
        if self._dialect.tokens == "per_session":
            self._tokens, self._is_partial = counts, not any(counts.values())
            return
        # A sum that lacks a turn would pass for the whole.
        self._is_partial |= not any(counts.values())
        for name, count in counts.items():
            self._tokens[name] = self._tokens.get(name, 0) + count

    def note_cost(self, update: Any) -> None:
        if text_at(update, "cost.currency") == "USD":
            self._cost = amount_at(update, "cost.amount")

    @property
    def usage(self) -> Usage | None:
        tokens = {} if self._is_partial else self._tokens
        return Usage(**tokens, cost_usd=self._cost) if tokens or self._cost is not None else None
