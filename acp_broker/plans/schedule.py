"""When a plan's task starts, and what it is told. Every driver asks this one function. No I/O happens here."""

import json
from collections.abc import Awaitable, Callable, Sequence

from acp_broker.contract.run import Run
from acp_broker.runs import brief
from acp_broker.runs.outcome import Ending
from acp_broker.support.text import clip

_BACKGROUND_CHARS = 400_000
_MIN_CHARS_EACH = 300


async def await_turn(
    after: Sequence[str], tolerate_failures: bool, result_of: Callable[[str], Awaitable[Run]]
) -> str | Ending:
    """Wait for the tasks in `after`. Returns what to tell the agent of them, or why it does not start."""
    accounts = []
    room = max(_BACKGROUND_CHARS // max(len(after), 1), _MIN_CHARS_EACH)
    for name in dict.fromkeys(after):
        run = await result_of(name)
        if run.status == "interrupted":
            # It will be picked up again, and this task with it.
            return Ending("interrupted", "interrupted", f"The task {name} was interrupted.", "Use `plan resume`.")
        if run.status != "completed" and not tolerate_failures:
            message = f"It comes after {name}, which ended as {run.status}."
            return Ending("blocked", "dependency", message, f"Mend {name}, then use `plan resume --retry-failed`.")
        accounts.append(clip(_account(name, run), room))
    return brief.section("Results of the tasks before this one", brief.join(*accounts))


def _account(name: str, run: Run) -> str:
    if run.output is None:
        return f"## {name}\n\n{brief.account(run)}"
    output = json.dumps(run.output, ensure_ascii=False)
    return f"## {name}\n\n{brief.account(run.model_copy(update={'summary': None}))}\nIts output: {output}"
