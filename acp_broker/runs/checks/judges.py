"""The checks of a run's work, cheapest first."""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import anyio

from acp_broker.contract.run import Check
from acp_broker.contract.task import Task
from acp_broker.runs import brief, changes, outcome
from acp_broker.runs.checks.command import run_verify
from acp_broker.runs.order import Choice, Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.placement import Placement
from acp_broker.runs.services import Services
from acp_broker.runs.state import RunState
from acp_broker.support.text import clip, one_line, some

_UNTIL_ITS_RUN_ENDS = 10**7
_DETAIL_CHARS = 1500
_REVIEWED_CHARS = 100_000
_VERDICT_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "objections": {"type": "array", "items": {"type": "string"}}},
    "required": ["approved"],
}


class Objection(NamedTuple):
    name: Literal["output_schema", "verify", "reviewer", "verify_merged", "merge"]
    text: str
    can_be_mended: bool = True
    withheld: str = ""


class Judges:
    def __init__(self, order: Order, state: RunState, placement: Placement, services: Services) -> None:
        self.round = 0
        self._order = order
        self._task = order.task
        self._state = state
        self._placement = placement
        self._services = services

    async def examine(self, choice: Choice, number: int) -> Objection | None:
        """One round: the first objection, if there is one."""
        self.round = number
        self._state.update(checks=[], output=None)
        if self._task.output_schema is not None and (objection := await self._check_output()):
            return objection
        if self._task.verify and (objection := await self._verify(self._task.verify, choice)):
            return objection
        return await self._review() if self._task.reviewer else None

    async def verify_merged(self, choice: Choice) -> Check:
        """Run `verify` in the checkout itself."""
        async with self._placement.claim() as locks:
            return await verify_in_time(choice, self._state, [*self._placement.locks, *locks])

    async def verify_combined(self, choice: Choice) -> Objection | None:
        """Run `verify` in a copy that has caught up with the checkout."""
        assert self._task.verify
        with self._state.busy_with(f"verify with the checkout's changes: {self._task.verify}"):
            passed, report, withheld, has_run = await run_verify(
                self._task.verify, choice, self._state, self._placement.locks
            )
        self._state.update(checks=[check for check in self._state.run.checks if check.name != "verify_merged"])
        text = report if passed else brief.failed_when_combined(report)
        return self._record(Objection("verify_merged", text, has_run, withheld), passed=passed)

    def ending_for(self, objection: Objection) -> Ending:
        if objection.name == "merge":
            return outcome.conflict(self._state.run.workspace.conflicts, self._state.run)
        rounds = f" after {self.round} rounds" if self.round > 1 else ""
        hint = "See `checks`. `resume` gives the agent more rounds."
        if objection.name == "verify" and self._placement.lacking:
            hint += f" The copy lacks {some(self._placement.lacking)}: the config's `bring` has it copied."
        elif objection.name == "verify" and not objection.can_be_mended:
            hint = "Name it in `allow_commands`, or see `acp-broker doctor` for how to get a sandbox."
        elif objection.name == "verify" and objection.text.partition("\n")[0].endswith("code 127"):
            hint = "The shell did not find a command in `verify`. Correct it, or the broker's PATH."
        hint = f"{hint} {objection.withheld}".rstrip()
        return Ending("incomplete", "checks", f"{objection.name} failed{rounds}: {objection.text}", hint)

    async def _check_output(self) -> Objection | None:
        from acp_broker.runs.checks.output import MAX_OUTPUT_CHARS, UNUSABLE, find_json, mismatch_apart

        assert self._task.output_schema is not None
        answer, is_cut = self._state.summary(MAX_OUTPUT_CHARS)
        try:
            if is_cut:
                raise ValueError(f"the last message is longer than {MAX_OUTPUT_CHARS:,} characters")
            value = find_json(answer or "")
            problem = await mismatch_apart(value, self._task.output_schema)
        except ValueError as error:
            problem = str(error)
        if problem is None:
            self._state.update(output=value)
        objection = Objection("output_schema", problem or "", can_be_mended=not (problem or "").startswith(UNUSABLE))
        return self._record(objection, passed=problem is None)

    async def _verify(self, command: str, choice: Choice) -> Objection | None:
        state, placement = self._state, self._placement
        with state.busy_with(f"verify: {command}"):
            passed, report, withheld, has_run = await run_verify(command, choice, state, placement.locks)
        changed = await self._changed_and_named(command)
        return self._record(Objection("verify", report, has_run, withheld), passed=passed, changed=changed)

    async def _changed_and_named(self, command: str) -> list[str]:
        """A check says little if the run wrote it."""
        workspace = self._placement.workspace
        words = {os.path.normpath(workspace / word) for word in re.findall(r"""[^\s'"=:;&|<>()]+""", command)}
        words |= {
            os.path.normpath(workspace / "".join(word)) for word in re.findall(r"""'([^']+)'|"([^"]+)\"""", command)
        }
        if not any(map(os.path.isfile, words)):
            return []
        found = await self._placement.refresh_diff() or ()
        return [change.path for change in found if os.path.normpath(workspace / change.path) in words]

    async def _review(self) -> Objection | None:
        state, workspace = self._state, self._placement.workspace
        is_known = await self._placement.refresh_diff() is not None
        diff = changes.read_diff(state.folder, _REVIEWED_CHARS) if is_known else None
        summary, _ = state.summary(_REVIEWED_CHARS)
        # Every field that could make a reviewer more than a reader is set, so that no default reaches it.
        task = Task(
            goal=brief.review(self._task, state.additions, summary, diff),
            agent=self._task.reviewer,
            cwd=str(workspace),
            timeout=_UNTIL_ITS_RUN_ENDS,
            output_schema=_VERDICT_SCHEMA,
            access="read",
            allow_commands=[],
            ask=False,
            role="leaf",
            workspace="in_place",
            verify=None,
            reviewer=None,
        )
        with state.busy_with(f"review by {self._task.reviewer}"):
            review = await self._services.review(state.run.id, task)
        if review.error:
            text = f"run {review.id} gave no verdict: {review.error.message}"
            return self._record(Objection("reviewer", text, can_be_mended=False), passed=False)
        objections = brief.bullets(review.output.get("objections", ()))
        text = objections or ("approved" if review.output["approved"] else review.summary or "")
        return self._record(Objection("reviewer", text), passed=review.output["approved"])

    def _record(self, objection: Objection, *, passed: bool, changed: Sequence[str] = ()) -> Objection | None:
        state = self._state
        assert objection.name != "merge"
        check = Check(
            name=objection.name,
            passed=passed,
            round=self.round,
            detail=clip(objection.text, _DETAIL_CHARS) or None,
            changed=list(changed),
        )
        state.recorder.note(
            "check", f"{check.name} {'passed' if passed else 'failed: ' + one_line(objection.text, 2000)}"
        )
        state.update(checks=[*state.run.checks, check])
        return None if passed else objection


async def verify_in_time(choice: Choice, state: RunState, locks: list[int]) -> Check:
    assert state.task.verify
    passed, report = False, f"`{state.task.verify}` did not end within the task's timeout"
    with anyio.move_on_after(state.task.timeout):
        passed, report, *_ = await run_verify(state.task.verify, choice, state, locks)
    return Check(name="verify_merged", passed=passed, round=1, detail=clip(report, _DETAIL_CHARS))
