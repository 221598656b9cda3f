"""An agent's failure, and telling its kind from the words that came with it."""

import re

from acp_broker.agents.adapter import Adapter
from acp_broker.contract.run import ErrorKind

_COMMON_RULES: tuple[tuple[ErrorKind, str], ...] = (
    ("auth", r"\b40[13]\b|authenticat|unauthori[sz]ed|not logged in"),
    ("auth", r"(invalid|missing|no|incorrect|provide an) (x-)?api[ _-]?key|api key (is )?(not|missing)"),
    ("quota", r"\b(429|402)\b|rate[ _-]?limit|quota|usage limit|credit balance|resource_exhausted|too many requests"),
)


class AgentFailure(Exception):
    def __init__(self, kind: ErrorKind, message: str, hint: str) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.message = message
        self.hint = hint
        self.may_pass = False
        """It came before the prompt, and may have been a clash with another copy of the agent."""


def reported(message: str, adapter: Adapter, otherwise: ErrorKind) -> AgentFailure:
    """The failure that an agent has told of in these words."""
    rules = (*((rule.kind, rule.pattern) for rule in adapter.dialect.errors), *_COMMON_RULES)
    kind = next((kind for kind, pattern in rules if re.search(pattern, message, re.IGNORECASE)), otherwise)
    return AgentFailure(kind, message, hint_for(kind, adapter.login))


def hint_for(kind: ErrorKind, login: str | None) -> str:
    match kind:
        case "auth" if login:
            return f"Log in: {login}."
        case "auth":
            return "Log in to the agent. A key in the environment reaches it only if its profile's pass_env names it."
        case "quota":
            return "Wait for the provider's limit to reset, or use another agent."
        case "provider":
            return "Try again later, or with another agent. If it persists, check the agent's provider settings."
        case "budget":
            return "Raise the budget, or split the goal into smaller ones."
        case "max_tokens":
            return "Split the goal into smaller ones."
        case _:
            return "Check that the agent's command starts an ACP agent on stdio. `acp-broker logs` has its output."
