"""The order that continues an earlier run."""

from acp_broker.agents.catalog import agent_names
from acp_broker.broker.view import View
from acp_broker.contract.calls import ResumeFields, ResumeParams
from acp_broker.contract.config import Config, Profile
from acp_broker.contract.errors import Refused
from acp_broker.contract.model import parse
from acp_broker.contract.task import Task
from acp_broker.runs.order import Earlier, Order, make_order
from acp_broker.runs.record.memo import Memo
from acp_broker.runs.record.recall import recall


def order_to_resume(config: Config, view: View, params: ResumeParams) -> Order:
    store = view.store
    run = view.get(view.resolve(params.id))
    if not run.is_final:
        raise Refused(f"Run {run.id} is still {run.status}. Steer it, or cancel it first")
    task, memo = recall(config, store.task_of(run.id)), store.memo_of(run.id)
    if params.agent in (None, run.agent) and memo.was_prompted and memo.session is None:
        raise Refused(f"{run.agent} cannot load run {run.id}'s session. Name another agent to hand the work over to")
    store.bury_orphans()
    given = {name: getattr(params, name) for name in params.model_fields_set & ResumeFields.model_fields.keys()}
    fields = {**given, "goal": params.goal or task.goal, "agent": params.agent or run.agent, "cwd": task.cwd}
    if fields["agent"] == run.agent == task.agent:
        config = _with_earlier_launch(config, run.agent, memo, is_bounded=bool(view.caller.ceilings))
    return make_order(config, store.home, parse(Task, fields), view.caller, Earlier(run, task, memo, params.text))


def _with_earlier_launch(config: Config, name: str, memo: Memo, *, is_bounded: bool) -> Config:
    """A command or a launcher from a command line is in no config. A sandbox must not be lost on the way."""
    launch = {key: value for key, value in memo.launch.items() if key != "command" or name not in agent_names(config)}
    if is_bounded:
        # Under a ceiling, only what confines the agent is taken over.
        launch = {"launcher": launch["launcher"]} if launch.get("launcher", ["none"]) != ["none"] else {}
    return config.with_profile(name, parse(Profile, launch)) if launch else config
