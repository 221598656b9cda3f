"""Deciding what an agent or its sandbox asks for, and remembering what it did not get."""

import glob
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

import anyio

from acp_broker.access.decision import OUTSIDE_MARK, decide, runs_outside
from acp_broker.access.hosts import pattern_for
from acp_broker.access.rights import Refusal, Rights
from acp_broker.agents.environment import paths_of
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.file_tools import FileToolGuard
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Place
from acp_broker.contract.events import Action
from acp_broker.contract.run import Denial
from acp_broker.runs import brief
from acp_broker.runs.order import DELEGATION_SERVER, Order
from acp_broker.runs.progress import EDIT_KINDS, Progress
from acp_broker.runs.questions import Questions
from acp_broker.runs.record.recorder import Recorder

_MAX_DENIALS = 20
_MAX_PATTERNS = 5
_MAX_PASSES = 256


class PermissionHandler:
    def __init__(
        self,
        order: Order,
        progress: Progress,
        recorder: Recorder,
        questions: Questions,
        fail: Callable[[AgentFailure], None],
    ) -> None:
        task = order.task
        self.rights = Rights(task.access, order.workspace, mcp_servers=tuple(task.mcp_servers))
        self.fail = fail
        self.denied: list[Denial] = []
        self.omitted = 0
        self.denied_an_edit = False
        self.in_this_turn: dict[str, str] = {}
        """What was denied, with why."""
        self.is_enclosed = False
        """Whether the agent's own process runs under the launcher bubblewrap."""
        self.file_tools: FileToolGuard | None = None
        self.paused: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
        self.has_lent_a_path = False
        self.has_allowed_writing = False
        """Whether something was allowed that can change more than `access` does."""
        self._task = task
        self._progress = progress
        self._recorder = recorder
        self._questions = questions
        self._started: Started | None = None
        self._patterns, self._allowed_hosts = tuple(task.allow_commands), tuple(task.allow_hosts)
        """The task's, and those that were allowed for the rest of the run."""
        self._granted: set[tuple[object, ...]] = set()
        self._passes: dict[tuple[str, str], bool] = {}
        """For each command that was allowed and has not reached the shell yet, whether it may leave the sandbox."""
        self._hosts: dict[str, str | None] = {}
        """The answers about hosts since the last command began."""
        self._own_output: list[str] = []
        self._folder: str | None = None
        self._may_check = False

    def follow(self, started: Started) -> None:
        self._started, self._folder = started, None
        self.is_enclosed = started.fit.enclosure == "disk"
        self.rights = started.fit.rights._replace(mcp_servers=self.rights.mcp_servers)
        self._widen()

    def note_session(self, session: str) -> None:
        assert self._started
        templates = [
            each.replace("{{session}}", glob.escape(session)) for each in self._started.agent.adapter.own_output
        ]
        self._own_output = list(map(str, paths_of(self._started.agent, templates)))

    def note_folder(self, folder: str) -> None:
        self._folder = folder

    async def judge(self, action: Action) -> str | None:
        """None to allow it, or else what to tell the model."""
        if action.command and not action.cwd:
            action = action._replace(cwd=self._folder)
        if (refusal := await self._decide(action)) is None:
            return None
        self._progress.answered = False
        return self._deny(action, refusal)

    async def place(self, command: str, cwd: str) -> Place:
        action = Action("execute", command, command, cwd)
        self._hosts.clear()
        # It was not asked about, or not from the folder where the shell really is.
        if self._pass_of(action) not in self._passes and (refusal := await self._decide(action)):
            return Place(refusal=self._deny(action, refusal))
        return Place(is_outside=self._passes.pop(self._pass_of(action), False))

    async def judge_host(self, host: str) -> str | None:
        action = Action("fetch", pattern_for(host), hosts=(host,))
        if decide(action, self.rights) is None:
            return None
        # A command opens many connections, and one answer holds for them all.
        async with self._questions.turn:
            if host not in self._hosts:
                refusal = decide(action, self.rights)
                refusal = await self._ask(action, refusal) if refusal and self._task.ask else refusal
                self._hosts[host] = refusal and self._deny(action, refusal)
            return self._hosts[host]

    async def judge_check(self, command: str) -> str | None:
        """For a `verify` that no sandbox holds. None to run it, or else why not. One answer holds for all rounds."""
        action = Action("execute", command, command)
        refusal = decide(action, self.rights._replace(sandboxed=False))
        if refusal is None or self._may_check:
            return None
        refusal = refusal._replace(reason="there is no sandbox, so `verify` would run with your rights")
        async with self._questions.turn:
            refusal = await self._ask(action, refusal) if self._task.ask else refusal
        self._may_check = refusal is None
        if refusal:
            self._deny(action, refusal)
        return refusal.reason if refusal else None

    def note_taken_back(self, name: str, kept_at: Path | None) -> str:
        what = f"what a command made was moved to {kept_at}" if kept_at else "it was put back"
        return self._deny(Action("edit", name), Refusal(f"it is protected, so {what}", is_final=True))

    async def _decide(self, action: Action) -> Refusal | None:
        refusal = await self._decide_unasked(action)
        is_beyond = refusal is not None
        if refusal and not refusal.is_final and self._is_granted(action):
            refusal = None
        elif refusal and action.once and self._task.ask and not refusal.is_final:
            async with self._questions.turn:
                # An answer to the question before may have covered this one.
                refusal = None if self._is_granted(action) else decide(action, self.rights)
                refusal = refusal and await self._ask(action, refusal)
        if refusal or not action.once:
            return refusal or Refusal("the agent offered no way to allow it only once")
        self.has_lent_a_path = is_beyond and bool(action.paths) and not action.command
        is_outside = bool(action.command) and (is_beyond or runs_outside(action, self.rights))
        if action.command:
            self._passes[self._pass_of(action)] = is_outside
            if len(self._passes) > _MAX_PASSES:
                del self._passes[next(iter(self._passes))]
        if is_outside or (is_beyond and action.kind in EDIT_KINDS):
            await self._allow_writing()
        return None

    async def _decide_unasked(self, action: Action) -> Refusal | None:
        guard = self.file_tools if action.paths and not action.command else None
        if guard and not await guard.begin(action.call_id):
            refusal: Refusal | None = Refusal(
                "a debugger is at work in the sandbox, so use the shell for files", is_final=True
            )
        elif self._is_free(action) or not (refusal := decide(action, self.rights)):
            return None
        if guard:
            guard.end(action.call_id)
        return refusal

    async def _allow_writing(self) -> None:
        self.has_allowed_writing = True
        if self._started and (enclosure := self._started.enclosure) and enclosure.locked:
            self._started = self._started._replace(enclosure=enclosure._replace(locked=None))
            await anyio.run_process(enclosure.unlocking_command(), check=False)

    def _is_free(self, action: Action) -> bool:
        if action.mcp_server:
            return self._task.role == "orchestrator" and action.mcp_server == DELEGATION_SERVER
        if action.kind not in ("read", "search") or action.command or not (action.paths and self._own_output):
            return False
        folders = [os.path.realpath(folder) + os.sep for pattern in self._own_output for folder in glob.glob(pattern)]
        return all("\0" not in path and os.path.realpath(path).startswith(tuple(folders)) for path in action.paths)

    def _is_granted(self, action: Action) -> bool:
        trusted = self._started.fit.own_rules.allow_commands if self._started else ()
        if trusted and action.command:
            rights = self.rights._replace(allow_commands=(*self.rights.allow_commands, *trusted))
            if decide(action, rights) is None:
                return True
        return self._identity(action) in self._granted

    async def _ask(self, action: Action, refusal: Refusal) -> Refusal | None:
        from acp_broker.access.kinds import kinds_of

        kinds = kinds_of(refusal.allow_command)
        text = f"{self._title(action)}: {refusal.reason}"
        if action.command and self._started and self._started.shell and self.rights.sandboxed:
            text += ". It would run outside the sandbox"
        if kinds:
            text += f". Allowing it for this run covers {', '.join(f'`{each}`' for each in kinds)}"
        verdict = await self._questions.ask_permission(action, text, kinds)
        if verdict == "allow_for_run":
            self._granted.add(self._identity(action))
            self._widen(kinds, refusal.allow_hosts)
        if verdict in ("allow", "allow_for_run"):
            return None
        return refusal._replace(reason="the parent said no" if verdict else "the question got no answer")

    def _widen(self, patterns: tuple[str, ...] = (), hosts: tuple[str, ...] = ()) -> None:
        self._patterns += patterns
        self._allowed_hosts += hosts
        self.rights = self.rights._replace(allow_commands=self._patterns, allow_hosts=self._allowed_hosts)

    def _pass_of(self, action: Action) -> tuple[str, str]:
        return (action.command or "").strip(), os.path.normpath(os.path.join(self.rights.workspace, action.cwd or "."))

    def _identity(self, action: Action) -> tuple[object, ...]:
        if action.command:
            return self._pass_of(action)
        return action.kind, action.mcp_server, action.paths or action.title

    def _title(self, action: Action) -> str:
        title = (action.command or action.title).removeprefix(OUTSIDE_MARK)
        if not action.command and action.paths and not any(path.rpartition("/")[2] in title for path in action.paths):
            title += f": {', '.join(action.paths)}"
        return self._progress.shorten(title)

    def _deny(self, action: Action, refusal: Refusal) -> str:
        shorten = self._progress.shorten
        mends = {
            "allow_commands": list(refusal.allow_command),
            "allow_hosts": list(refusal.allow_hosts),
            "allow_paths": list(refusal.allow_paths),
        }
        # A pattern that had to be cut or redacted would not allow the command.
        usable = all(len(each) <= _MAX_PATTERNS and each == list(map(shorten, each)) for each in mends.values())
        denial = Denial(
            kind=action.kind,
            title=self._title(action),
            reason=shorten(refusal.reason),
            access=refusal.access if usable else "full",
        ).model_copy(update=mends if usable else {})
        self.denied_an_edit |= action.kind in EDIT_KINDS
        self._recorder.note("denied", f"{denial.title}: {denial.reason}")
        if len(self.in_this_turn) < _MAX_DENIALS:
            self.in_this_turn[denial.title] = denial.reason
        if denial not in self.denied:
            if len(self.denied) < _MAX_DENIALS:
                self.denied.append(denial)
            else:
                self.omitted += 1
        return brief.denial(denial)
