"""A plan's refs on the git remote. Everything here blocks.

    refs/heads/acp-broker/PLAN         the caller's snapshot, then one commit for each task that was merged
    refs/heads/acp-broker/PLAN-TASK    work that was not merged
    refs/acp-broker/PLAN/TASK          the task's latest attempt and, once that has ended, its run

Every push is atomic and names the values that it replaces. So an attempt that was overtaken can publish nothing, and
a task's changes are never there without the record that keeps it from being done again.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.run import Check, Run, Workspace
from acp_broker.interfaces.temporal.messages import Job, ended
from acp_broker.runs.landing import after_merge
from acp_broker.runs.outcome import Ending
from acp_broker.runs.workspace.files import Unmeasurable, printable
from acp_broker.runs.workspace.git import split_fields
from acp_broker.runs.workspace.measure import checkout_root
from acp_broker.runs.workspace.repository import GitFailure, Repository, as_git_failure
from acp_broker.support.text import some

_LOGIN_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_")
_OVERTAKEN = "A later attempt has the task, or the plan is over"
_MERGE_TREE_SINCE = [2, 38]
_FETCH = "fetch --quiet --no-tags --no-write-fetch-head --no-auto-gc --no-recurse-submodules --refmap="
_PUSH = "push --quiet --atomic --no-follow-tags --no-recurse-submodules"


_FAILED_WHEN_COMBINED = Ending(
    "incomplete",
    "checks",
    "verify passed on the task's own work, but not with the plan's other changes.",
    "See `checks`. Fetch its branch and mend it by hand.",
)

Verify = Callable[[str], Check]


class Overtaken(Exception):
    pass


class Claim(NamedTuple):
    commit: str
    base: str


class Remote:
    def __init__(self, name: str) -> None:
        """The remote of this name, in the checkout that holds the current folder."""
        root = checkout_root(Path.cwd())
        if root is None:
            raise InvalidInput(f"--temporal: changes travel through git, and {Path.cwd()} is not in a checkout")
        self.root, self.name = root, name
        self.git = Repository(root, {key: os.environ[key] for key in os.environ if key.startswith(_LOGIN_VARIABLES)})
        self._fetching = threading.Lock()
        if name not in self.git.line("remote").split():
            raise InvalidInput(f"--remote: {root} has no remote {name!r}. Add one that the caller and workers share")

    def identity(self) -> str:
        address = re.sub(r"^\w+://|[^/]*@|(\.git)?/*$", "", self.git.line("remote", "get-url", "--", self.name))
        return sha256(address.replace(":", "/").encode()).hexdigest()[:16]

    def check_can_merge(self) -> None:
        version = self.git.line("version")
        if list(map(int, re.findall(r"\d+", version)[:2])) < _MERGE_TREE_SINCE:
            raise Refused(f"A worker needs git 2.38 or newer, and this is {version}")

    @as_git_failure()
    def open(self, plan: str, snapshot: str) -> None:
        self._push({_plan_ref(plan): (None, snapshot)})

    @as_git_failure()
    def published(self) -> list[str]:
        """Commits that the remote has."""
        known = self.git.line("for-each-ref", "--format=%(objectname)", f"refs/remotes/{self.name}/")
        return [*self._list().values(), *known.split()]

    @as_git_failure()
    def tip(self, plan: str) -> str | None:
        return self._fetch(_plan_ref(plan))[0]

    @as_git_failure()
    def close(self, plan: str) -> None:
        """Delete all but the branches of work that was not merged."""
        if refs := self._list(_plan_ref(plan), f"refs/acp-broker/{plan}/*"):
            self._push({ref: (commit, "") for ref, commit in refs.items()})

    @as_git_failure()
    def claim(self, job: Job, attempt: int) -> Claim | Run:
        """Shut out the earlier attempts. If one of them has published, returns its run."""
        tip, earlier = self._fetch(_plan_ref(job.plan), _task_ref(job))
        if tip is None:
            raise GitFailure(f"the worker's {self.name} lacks {branch_of(job.plan)}, so it is not the caller's remote")
        if earlier:
            record = json.loads(self.git.line("cat-file", "commit", earlier).partition("\n\n")[2])
            if "run" in record:
                return Run.model_validate(record["run"])
            if record["attempt"] > attempt:
                raise Overtaken(_OVERTAKEN)
        commit = self._record(earlier, attempt=attempt)
        self._push({_task_ref(job): (earlier, commit)})
        return Claim(commit, job.base or tip)

    @as_git_failure()
    def publish(self, job: Job, claim: Claim, run: Run, work: str | None, check: Verify | None = None) -> Run:
        """Record the run, with the files of the commit `work` merged into the plan's branch or else on their own.

        If that branch has moved, the merge must pass `check`.
        """
        plan_ref, task_ref = _plan_ref(job.plan), _task_ref(job)
        tip, holder = self._fetch(plan_ref, task_ref)
        while tip and holder == claim.commit:
            result, updates = self._place(job, claim, run, work, tip, check)
            record = self._record(claim.commit, run=result.model_dump(mode="json"))
            try:
                self._push({**updates, task_ref: (claim.commit, record)})
                return result
            except GitFailure:
                before, (tip, holder) = [tip, holder], self._fetch(plan_ref, task_ref)
                if holder == record:  # only the answer was lost
                    return result
                if [tip, holder] == before:
                    raise
        raise Overtaken(_OVERTAKEN)

    def _place(
        self, job: Job, claim: Claim, run: Run, work: str | None, tip: str, check: Verify | None
    ) -> tuple[Run, dict[str, tuple[str | None, str]]]:
        def placed(**fields: object) -> Run:
            return run.model_copy(update={"workspace": Workspace(path=run.workspace.path).model_copy(update=fields)})

        if work is None:
            return placed(), {}
        message, conflicts = f"{job.name}\n\n{run.goal}", run.workspace.conflicts
        own = self.git.commit(f"{work}^{{tree}}", [claim.base], message)
        if run.status == "completed" and job.task.get("workspace") != "worktree" and not conflicts:
            merging = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", tip, own)
            tree, *conflicts = split_fields(self.git.run(*merging, ok=(0, 1)))
            if not conflicts:
                merged = self.git.commit(tree, [tip], message)
                if check and tip != claim.base:
                    run = run.model_copy(update={"checks": [*run.checks, check(merged)]})
                if not (check and tip != claim.base) or run.checks[-1].passed:
                    return placed(branch=branch_of(job.plan), merged=True), {_plan_ref(job.plan): (tip, merged)}
                run = ended(run, _FAILED_WHEN_COMBINED)
        branch = f"{branch_of(job.plan)}-{job.slug}"
        result = placed(branch=branch, merged=False)
        if conflicts and run.status == "completed":
            result = blocked(result, conflicts, "the plan's other changes", "Fetch that branch and merge it by hand.")
        return result, {f"refs/heads/{branch}": (None, own)}

    def _record(self, parent: str | None, **fields: object) -> str:
        # A child of the record before, so that fetching the latest brings whichever one was listed.
        return self.git.commit(self.git.line("mktree"), [parent], json.dumps(fields))

    def _list(self, *patterns: str) -> dict[str, str]:
        rows = map(str.split, self._talk("ls-remote", "--", self.name, *patterns).splitlines())
        return {ref: commit for commit, ref in rows}

    def _fetch(self, *refs: str) -> list[str | None]:
        """Where the refs point. Their commits are then in this clone, and none of its own refs has moved."""
        found = self._list(*refs)
        with self._fetching:
            if missing := [ref for ref, commit in found.items() if not self.git.resolve(f"{commit}^{{commit}}")]:
                self._talk(*_FETCH.split(), "--", self.name, *missing)
        return list(map(found.get, refs))

    def _push(self, updates: Mapping[str, tuple[str | None, str]]) -> None:
        leases = [f"--force-with-lease={ref}:{old or ''}" for ref, (old, _) in updates.items()]
        self._talk(*_PUSH.split(), *leases, "--", self.name, *(f"{new}:{ref}" for ref, (_, new) in updates.items()))

    def _talk(self, *arguments: str) -> str:
        try:
            return self.git.line(*arguments)
        except Unmeasurable as error:
            # The message may go into the workflow's history, and a URL can hold a login.
            raise GitFailure(re.sub(r"://[^/\s]*@", "://", str(error))) from None


def branch_of(plan: str) -> str:
    return f"acp-broker/{plan}"


def blocked(run: Run, conflicts: list[str], other: str, hint: str) -> Run:
    files = list(map(printable, conflicts))
    message = f"Changes conflict with {other} in {some(files)}. They are on the remote's branch {run.workspace.branch}."
    return after_merge(ended(run, Ending("blocked", "conflict", message, hint)), files)


def _plan_ref(plan: str) -> str:
    return f"refs/heads/{branch_of(plan)}"


def _task_ref(job: Job) -> str:
    return f"refs/acp-broker/{job.plan}/{job.slug}"
