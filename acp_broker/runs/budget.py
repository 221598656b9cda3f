"""A run's budgets of tool calls and money. No I/O happens here."""

from typing import NamedTuple

from acp_broker.agents.failure import hint_for
from acp_broker.contract.task import Task
from acp_broker.runs.clock import WARNING_SHARE
from acp_broker.runs.outcome import Ending, failure


class Spent(NamedTuple):
    tool_calls: int
    cost_usd: float

    def overrun(self, task: Task) -> Ending | None:
        if task.max_tool_calls is not None and self.tool_calls > task.max_tool_calls:
            message = f"The agent went past max_tool_calls ({task.max_tool_calls})."
        elif task.max_cost_usd and self.cost_usd > task.max_cost_usd:
            message = f"The run cost ${self.cost_usd:.4g}, past max_cost_usd ({task.max_cost_usd:g})."
        else:
            return None
        return failure("budget", message, hint_for("budget", None))

    def nearly_used(self, task: Task) -> str | None:
        if task.max_tool_calls and self.tool_calls >= task.max_tool_calls * WARNING_SHARE:
            return "tool calls"
        return "budget" if task.max_cost_usd and self.cost_usd >= task.max_cost_usd * WARNING_SHARE else None


COST_UNKNOWN = failure(
    "launch", "The agent reported no cost, so max_cost_usd could not hold.", "Use `max_tool_calls` or `timeout`."
)
