"""The order that continues an earlier run."""

from pathlib import Path
from typing import Any

from acp_broker.agents.catalog import agent_names
from acp_broker.broker.view import View
from acp_broker.contract.calls import ResumeFields, ResumeParams
from acp_broker.contract.config import Config, Profile
from acp_broker.contract.errors import Refused
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.runs.order import Earlier, Order, make_order
from acp_broker.runs.record.memo import Memo
from acp_broker.runs.record.recall import recall
from acp_broker.runs.record.store import Store
from acp_broker.runs.workspace.measure import checkout_root
from acp_broker.runs.workspace.places import WORKTREES


def order_to_resume(config: Config, view: View, params: ResumeParams) -> Order:
    store = view.store
    run = view.get(view.resolve(params.id))
    if not run.is_final:
        raise Refused(f"Run {run.id} is still {run.status}. Steer it, or cancel it first")
    memo = store.memo_of(run.id)
    if params.agent in (None, run.agent) and memo.was_prompted and memo.session is None:
        raise Refused(f"{run.agent} cannot load run {run.id}'s session. Name another agent to hand the work over to")
    store.bury_orphans()
    given = {name: getattr(params, name) for name in params.model_fields_set & ResumeFields.model_fields.keys()}
    return order_after(config, view, run, given, params.text)


def order_after(config: Config, view: View, run: Run, given: dict[str, Any], text: str | None = None) -> Order:
    store = view.store
    task, memo = recall(config, store.task_of(run.id)), store.memo_of(run.id)
    fields = {"goal": task.goal, "agent": run.agent, "cwd": str(folder_now(store, run.id))}
    fields |= {name: value for name, value in given.items() if value or name not in fields}
    if fields["agent"] == run.agent == task.agent:
        config = _with_earlier_launch(config, run.agent, memo, is_bounded=bool(view.caller.ceilings))
    return make_order(config, store.home, parse(Task, fields), view.caller, Earlier(run, task, memo, text))


def folder_now(store: Store, run_id: str) -> Path:
    """A run's `cwd`. If that was in the copy of a parent, and the copy is gone, the same place in its checkout."""
    folder, copies = Path(store.task_of(run_id).cwd or ""), store.home.resolve() / WORKTREES
    if not folder.is_relative_to(copies) or (copy := copies / folder.relative_to(copies).parts[0]).exists():
        return folder
    parent = store.parent_of(store.memo_of(run_id).origin or run_id)
    outer = parent and checkout_root(folder_now(store, parent))
    return outer / folder.relative_to(copy) if outer else folder


def _with_earlier_launch(config: Config, name: str, memo: Memo, *, is_bounded: bool) -> Config:
    """A command or a launcher from a command line is in no config. A sandbox must not be lost on the way."""
    launch = {key: value for key, value in memo.launch.items() if key != "command" or name not in agent_names(config)}
    if is_bounded:
        # Under a ceiling, only what confines the agent is taken over.
        launch = {"launcher": launch["launcher"]} if launch.get("launcher", ["none"]) != ["none"] else {}
    return config.with_profile(name, parse(Profile, launch)) if launch else config
