"""Merging a plan's branch into the caller's checkout, under the rules of any other automatic merge."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_broker.contract.config import Config
from acp_broker.contract.errors import Refused
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.plan import PlanRun
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.interfaces.temporal.messages import Spec, ended
from acp_broker.interfaces.temporal.remote import Remote, blocked, branch_of
from acp_broker.interfaces.temporal.snapshot import snapshot
from acp_broker.runs import landing
from acp_broker.runs.caller import Caller
from acp_broker.runs.checks.trial import trial
from acp_broker.runs.claim import Claims
from acp_broker.runs.order import make_order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.record import transcript
from acp_broker.runs.record.store import Store
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.commits import changes_between
from acp_broker.runs.workspace.merging import merge_into
from acp_broker.runs.worktrees import in_git

_OF_A_CHECK = ("verify", "setup", "cwd", "timeout", "access", "allow_commands", "allow_hosts")


async def collect(
    result: PlanRun, spec: Spec, remote: Remote, config: Config, report: Callable[[str], None], *, is_unasked: bool
) -> PlanRun:
    root, branch = remote.root, branch_of(result.id)
    merged = {name: run for name, run in result.runs.items() if run.workspace.merged}
    async with Claims().claim(root, lambda: report(f"Waiting for another writer to {root}"), with_above=True) as locks:
        tip = await in_git(remote.tip, result.id)
        if tip is None and spec.remote not in (None, await in_git(remote.identity)):
            raise Refused(f"--remote: {remote.name} is not the one that the plan was started with. Its work is there")
        if tip is None:
            report(f"Nothing to merge: {remote.name} has no branch {branch}. It is deleted once it has been merged")
            return result
        try:
            with TemporaryDirectory(prefix="acp-broker-") as scratch:
                found = await in_git(changes_between, remote.git, spec.snapshot, tip, Path(scratch))
                found = found._replace(started_ns=int(spec.created_at * 1e9))
                if is_unasked:
                    landing.check_branch(root, spec.branch)
                    await _verify_if_moved(found, spec, merged, remote, config)
                conflicts = await in_git(landing.merge, root, found, locks, state_folder(), is_unasked)
        except landing.HeldBack as cause:
            hint = f"Nothing was changed. If the remote's branch {branch} is what you want, use `plan resume`."
            runs = {
                name: _unmerged(run, Ending("blocked", "conflict", str(cause), hint)) for name, run in merged.items()
            }
            return PlanRun(id=result.id, runs=result.runs | runs)
        if not conflicts:
            await in_git(remote.close, result.id)
            return result
    hint = "Nothing was changed. Settle those files and use `plan resume`, or merge the branch by hand."
    runs = {name: blocked(run, conflicts, "the checkout", hint) for name, run in merged.items()}
    return PlanRun(id=result.id, runs=result.runs | runs)


async def _verify_if_moved(
    found: ChangeSet, spec: Spec, merged: dict[str, Run], remote: Remote, config: Config
) -> None:
    """A later task may have made an earlier one's check fail on purpose, so only those of the last ones count."""
    checked = {name: spec.steps[name] for name in merged if spec.steps[name].task.get("verify")}
    last = checked.keys() - {name for step in checked.values() for name in step.after}
    if not last or not await in_git(_has_moved, remote, spec.snapshot):
        return
    with closing(Store(state_folder())) as store:
        async with trial(remote.root, spec.id, config, store) as combined:
            copy = combined.copy
            for name in () if await in_git(merge_into, copy.path, found, []) else sorted(last):
                fields = {field: value for field, value in checked[name].task.items() if field in _OF_A_CHECK}
                # No agent runs, and the task's own may be known only to the workers.
                task = parse(Task, {**fields, "goal": name, "agent": "stub"})
                try:
                    order = make_order(config, store.home, task, Caller(folder=copy.path))
                except Refused as refusal:
                    raise landing.HeldBack(
                        f"The checkout has moved, and {name}'s check cannot run: {refusal}"
                    ) from None
                run = merged[name].model_copy(update={"transcript": str(copy.folder / transcript.FILE_NAME)})
                if not (check := await combined.verify(run, order)).passed:
                    raise landing.HeldBack(f"The checkout has moved, and with it {name}'s check fails: {check.detail}")


def _has_moved(remote: Remote, commit: str) -> bool:
    return remote.git.resolve(f"{snapshot(remote.root)}^{{tree}}") != remote.git.resolve(f"{commit}^{{tree}}")


def _unmerged(run: Run, ending: Ending) -> Run:
    return ended(run, ending).model_copy(update={"workspace": run.workspace.model_copy(update={"merged": False})})
