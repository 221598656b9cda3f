"""What each tool does. The broker checks the arguments and holds the rules."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

import anyio
from mcp.types import CallToolResult
from pydantic import ConfigDict

from acp_broker.contract import calls
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.model import Input, parse
from acp_broker.contract.run import Run
from acp_broker.interfaces.mcp import advice, replies
from acp_broker.interfaces.mcp.backend import Backend
from acp_broker.interfaces.mcp.ledger import Ledger, Start
from acp_broker.interfaces.mcp.waiting import Call, live_runs, wait_for
from acp_broker.support.text import clip, suggestion

Arguments = dict[str, Any]

_PAGE_BYTES = 16_000
_RECENT_RUNS = 20
_GRACE = 5


class _StartOptions(Input):
    model_config = ConfigDict(extra="ignore")

    wait: bool = True
    tasks: list[dict[str, Any]] = []


class _ReadParams(calls.PageParams):
    part: Literal[calls.TranscriptPart, "diff"] = "answer"


class Tools:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._ledger = Ledger()
        self._starting = anyio.Lock()
        self._tools: dict[str, Callable[[Call, Arguments], Awaitable[CallToolResult]]] = {
            "delegate": self._delegate,
            "wait": self._wait,
            "status": self._status,
            "steer": self._steer,
            "cancel": lambda _, arguments: self._pass_on("cancel", arguments),
            "answer": lambda _, arguments: self._pass_on("answer", arguments),
            "resume": self._resume,
            "read": self._read,
            "apply": lambda _, arguments: self._pass_on("apply", arguments),
            "undo": lambda _, arguments: self._pass_on("undo", arguments),
        }

    async def use(self, name: str, arguments: Arguments, call: Call) -> CallToolResult:
        if name not in self._tools:
            raise InvalidInput(f"There is no tool {clip(name, 60)!r}, {suggestion(name, self._tools)}")
        with anyio.move_on_after(call.seconds_left + _GRACE):
            return await self._tools[name](call, _given(arguments))
        raise Refused(f"`{name}` took too long for one call. `status` shows what became of it")

    async def _delegate(self, call: Call, arguments: Arguments) -> CallToolResult:
        options, shared = parse(_StartOptions, arguments), _without(arguments, "wait", "tasks")
        if not options.tasks:
            return await self._start(call, "spawn", shared, options.wait)
        if shared.pop("goal", None):
            raise InvalidInput("goal: give either goal or tasks. What the tasks share goes in context")
        tasks = [shared | _given(task) for task in options.tasks]
        if not any(task.get("after") for task in tasks):
            tasks = [_without(task, "name", "after") for task in tasks]
            return await self._start(call, "spawn_many", {"tasks": tasks}, options.wait)
        named = {str(task.get("name") or number): _without(task, "name") for number, task in enumerate(tasks, 1)}
        if len(named) < len(tasks):
            raise InvalidInput("tasks: two have the same name")
        return await self._start(call, "run_plan", {"tasks": named, "wait": False}, options.wait)

    async def _resume(self, call: Call, arguments: Arguments) -> CallToolResult:
        return await self._start(call, "resume", {**arguments, "wait": False}, parse(_StartOptions, arguments).wait)

    async def _wait(self, call: Call, arguments: Arguments) -> CallToolResult:
        ids = call.ids or arguments.get("ids") or list(self._ledger.owed)
        if not ids:
            return replies.reply(
                "", {"runs": []}, "You have had every result, so carry on. `status` lists recent runs."
            )
        params = parse(calls.WaitParams, {**arguments, "ids": ids})
        if params.timeout is not None:
            call.deadline = min(call.deadline, anyio.current_time() + params.timeout)
        call.ids = list(dict.fromkeys(params.ids))
        runs = await wait_for(self._backend, call, call.ids[: replies.MAX_RUNS], params.mode)
        return self._show(runs, after=_more(call.ids, "again with the other ids" if arguments.get("ids") else "again"))

    async def _status(self, _: Call, arguments: Arguments) -> CallToolResult:
        if "id" in arguments:
            return await self._pass_on("status", arguments)
        parse(calls.NoParams, arguments)
        runs = calls.RunPage.model_validate(await self._backend.call("list", {"limit": _RECENT_RUNS})).runs
        step = "`status` with an id has the details." if runs else "There are no runs yet. `delegate` starts one."
        if not all(run.is_final for run in runs):
            step += f" {advice.how_to_wait(self._backend.is_prompted)}"
        return replies.of_runs(runs, step, in_brief=True)

    async def _steer(self, _: Call, arguments: Arguments) -> CallToolResult:
        delivery = calls.Steered.model_validate(await self._backend.call("steer", arguments)).delivery
        step = advice.how_to_wait(self._backend.is_prompted)
        if delivery == "undelivered":
            step = "The run has ended. `resume` it with this text."
        return replies.reply(
            f"Steer of {arguments['id']}: {delivery}", {"id": arguments["id"], "delivery": delivery}, step
        )

    async def _read(self, _: Call, arguments: Arguments) -> CallToolResult:
        params = parse(_ReadParams, arguments)
        method, part = ("diff", {}) if params.part == "diff" else ("transcript", {"part": params.part})
        limit = min(params.limit, _PAGE_BYTES)
        # JSON can make a character six times as long.
        for size in (limit, limit // 6 + 1):
            given = {"id": params.id, "cursor": params.cursor, "limit": size, **part}
            page = calls.TextPage.model_validate(await self._backend.call(method, given))
            if replies.size_of(page.text) <= replies.REPLY_BYTES:
                break
        else:
            page = page.model_copy(update={"text": clip(page.text, size)})
        step = f"That is all of the {params.part}. Carry on."
        if page.next_cursor is not None:
            step = f"For more, `read` the {params.part} with cursor {page.next_cursor}."
        return replies.reply(page.text, {"id": params.id, **page.model_dump()}, step)

    async def _pass_on(self, method: str, arguments: Arguments) -> CallToolResult:
        return self._show([Run.model_validate(await self._backend.call(method, arguments))])

    async def _start(self, call: Call, method: str, params: Arguments, wait: bool) -> CallToolResult:
        start, is_repeat = (Start(call.ids), False) if call.ids else await self._start_once(method, params)
        call.ids = start.ids
        if not wait:
            call.deadline = anyio.current_time()
        runs = await wait_for(self._backend, call, start.ids[: replies.MAX_RUNS], "all")
        start.was_answered = True
        before = "The same call had already started this, so nothing new was started. " if is_repeat else ""
        return self._show(runs, before, _more(start.ids, "without ids"))

    async def _start_once(self, method: str, params: Arguments) -> tuple[Start, bool]:
        async with self._starting:
            start = self._ledger.find([method, params])
            # An orchestrator may have had the results in a prompt, which the ledger does not see.
            if start and self._backend.is_prompted and start.was_answered:
                start = start if await live_runs(self._backend, start.ids) else None
            if start:
                return start, True
            # Even if the host gives up now, what has started must be found again.
            with anyio.CancelScope(shield=True):
                result = await self._backend.call(method, params)
            runs = result["runs"].values() if method == "run_plan" else result.get("runs", [result])
            return self._ledger.add([method, params], [run["id"] for run in runs]), False

    def _show(self, runs: list[Run], before: str = "", after: str = "") -> CallToolResult:
        self._ledger.settle(run.id for run in runs if run.is_final)
        step = advice.next_step(runs, self._backend.is_prompted, self._backend.is_with_user)
        return replies.of_runs(runs, before + step + after)


def _given(arguments: Arguments) -> Arguments:
    """Some models send null for each field that they do not use."""
    return {name: value for name, value in arguments.items() if value is not None}


def _without(arguments: Arguments, *names: str) -> Arguments:
    return {name: value for name, value in arguments.items() if name not in names}


def _more(ids: list[str], how: str) -> str:
    more = len(ids) - replies.MAX_RUNS
    return f" {more} more runs did not fit in this reply: call `wait` {how}." if more > 0 else ""
