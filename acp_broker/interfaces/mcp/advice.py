"""The next step that ends each reply."""

from collections.abc import Callable, Sequence

from acp_broker.contract.run import Run
from acp_broker.support.text import some

_IDS_NAMED = 5


def how_to_wait(is_prompted: bool) -> str:
    if is_prompted:
        return "Do other work, or end your turn and you will be prompted with the results. Do not poll."
    return "Call `wait` for the results, now or after other work. Runs stop if you exit."


def next_step(runs: Sequence[Run], is_prompted: bool, is_with_user: Callable[[Run], bool]) -> str:
    def those(fits: Callable[[Run], object]) -> str:
        return some([run.id for run in runs if fits(run)], _IDS_NAMED)

    steps = []
    if ids := those(lambda run: run.question and not is_with_user(run)):
        steps.append(f"Call `answer` for {ids}.")
    if ids := those(lambda run: run.question and is_with_user(run)):
        steps.append(f"The question of {ids} is for the user, who is asked while you wait.")
    if ids := those(lambda run: not run.is_final):
        steps.append(f"Still running: {ids}. {how_to_wait(is_prompted)}")
    if ids := those(lambda run: run.is_unmerged):
        steps.append(f"Not merged: {ids}. `read` the diff, then `apply` it or `resume`.")
    if ids := those(lambda run: run.is_final and run.status != "completed"):
        steps.append(f"Did not complete: {ids}. Mend the cause, then `resume` or delegate again.")
    if not steps and any(run.changes and not run.workspace.undone for run in runs):
        return "Carry on: the changes are in place. `read` has the diff, and `resume` asks for more."
    return " ".join(steps) or "Carry on. `resume` asks a follow-up."
