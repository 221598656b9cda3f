"""One ACP session with one agent process, from the handshake to the last process's end."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, cast, get_args

import anyio

from acp_broker.agents.acp.handshake import Handshake
from acp_broker.agents.acp.requests import Requests
from acp_broker.agents.acp.shapes import at, text_at
from acp_broker.agents.acp.updates import Updates
from acp_broker.agents.acp.wire import Wire
from acp_broker.agents.attachments import Attachment
from acp_broker.agents.failure import AgentFailure, hint_for, reported
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Bounds, Facts, Listener, StopReason
from acp_broker.contract.events import Diagnosed
from acp_broker.contract.run import ErrorKind, Usage
from acp_broker.process.tree import ProcessTree, read_text
from acp_broker.rpc.errors import Disconnected, RpcError
from acp_broker.support.concurrency import background

_AUTH_REQUIRED = -32000
_STDERR_CHARS = 4000

# With the keeper's half second between TERM and KILL, these keep a stop within two seconds.
_REPLY_PATIENCE = 0.35
_EXIT_PATIENCE = 0.25
_INJECT_PATIENCE = 5
# Late chunks: a glance after an answer, longer while text is missing or still coming, and never for long.
_GLANCE = 0.01
_QUIET = 0.25
_MAX_LINGER = 2


class AcpSession:
    def __init__(self, started: Started, bounds: Bounds, listener: Listener) -> None:
        self._started = started
        self._adapter = started.agent.adapter
        self._bounds = bounds
        self._listener = listener
        self._tree = ProcessTree(started.kept)
        self._updates = Updates(self._adapter.dialect, started.needs.mcp_servers, listener)
        self._requests = Requests(self._updates, listener, started)
        self._wire = Wire(
            started.kept, self._requests.handlers, bounds.max_frame_bytes, self._updates, listener, self._diagnose
        )
        self._handshake = Handshake(started, self._updates, self._call)
        self._phase = "initialize"
        self._prompts: list[int] = []
        """The requests that make up the running turn."""
        self._stderr = ""
        self._stderr_ended = anyio.Event()

    @property
    def model(self) -> str | None:
        return self._updates.model or self._updates.options.current("model")

    @property
    def usage(self) -> Usage | None:
        usage, earlier = self._updates.meter.usage, self._started.needs.earlier_cost
        # Cost is reported for the whole session, which may have begun in an earlier run.
        if usage and earlier and usage.cost_usd is not None and usage.cost_usd >= earlier:
            return usage.model_copy(update={"cost_usd": round(usage.cost_usd - earlier, 10)})
        return usage

    @property
    def can_inject(self) -> bool:
        is_advertised = at(self._handshake.offer, "_meta.steering.supported") is True
        return is_advertised or self._adapter.dialect.steering != "advertised"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        async with self._tree.running(), self._wire.running(), background() as tasks:
            tasks.start_soon(self._read_stderr)
            tasks.start_soon(self._end_with_tree)
            if self._adapter.dialect.last_retry:
                tasks.start_soon(self._cut_retries_short)
            try:
                yield self
            finally:
                await self._shut_down()

    async def open(self, title: str) -> Facts:
        with anyio.move_on_after(self._bounds.startup_timeout):
            try:
                await self._handshake.perform(title)
            except (RpcError, Disconnected) as error:
                failure = await self._failure(error, "launch")
                if self._phase == self._handshake.restore_method and failure.kind == "launch":
                    hint = "Hand the work over to another agent, or start a new run."
                    failure = AgentFailure("resume", f"The earlier session is lost. {failure.message}", hint)
                failure.may_pass = not self._tree.launch_error and not self._wire.overflowed
                raise failure from None
            return Facts(
                steering="into the running turn" if self.can_inject else "by cancelling the turn and prompting again",
                credential=self._handshake.describe_credential(),
                version=text_at(self._handshake.offer, "agentInfo.version"),
                session=self._updates.session_id,
                restorable_session=self._updates.session_id if self._handshake.restore_method else None,
                is_logged_out=self._updates.is_logged_out,
            )
        raise AgentFailure(
            "launch",
            f"The agent did not answer {self._phase} within startup_timeout "
            f"({self._bounds.startup_timeout:g}s).{self._last_output()}",
            hint_for("launch", None),
        )

    async def prompt(self, text: str, images: Sequence[Attachment] = ()) -> StopReason:
        if images and at(self._handshake.offer, "agentCapabilities.promptCapabilities.image") is not True:
            raise AgentFailure("launch", f"The agent takes no images, such as {images[0].name}.", "Use another agent.")
        params = self._with_text(text)
        params["prompt"] += [{"type": "image", "mimeType": image.image_type, "data": image.content} for image in images]
        self._phase = "the turn"
        self._updates.begin_turn()
        self._requests.accepting = True
        self._prompts = [self._wire.begin("session/prompt", params)]
        try:
            result = await self._end_of_turn()
        except (RpcError, Disconnected) as error:
            raise await self._failure(error, "provider") from None
        if self._adapter.dialect.sends_late_chunks:
            await self._read_on(_GLANCE if self._updates.last_words else _QUIET)
        if words := self._updates.failure_text():
            raise reported(words, self._adapter, "provider")
        reason = at(result, "stopReason")
        if reason not in get_args(StopReason):
            message = f"The agent ended its turn with the unknown stopReason {reason!r}."
            raise AgentFailure("protocol", message, hint_for("protocol", None))
        return cast(StopReason, reason)

    async def inject(self, text: str) -> bool:
        if not self._requests.accepting:
            return False
        if self._adapter.dialect.steering == "second_prompt":
            # It joins the running turn, or becomes the next one. Either way its response marks the end.
            self._prompts.append(self._wire.begin("session/prompt", self._with_text(text)))
            return True
        # Without idleBehavior, an agent whose turn just ended starts one that has no response to mark its end.
        params = {**self._with_text(text), "_meta": {"steering": {"idleBehavior": "promptRequired"}}}
        outcome = at(await self._try("_session/steering", params, _INJECT_PATIENCE), "outcome")
        if outcome == "startedNewTurn":
            self._wire.notify("session/cancel", self._in_session())
        return bool(outcome == "injected")

    async def cancel(self) -> None:
        turn = self._prompts
        self._requests.withdraw()
        await self._wire.changed.until(lambda: not self._wire.requests_in_hand, _REPLY_PATIENCE)
        if turn and self._prompts is turn:
            self._wire.notify("session/cancel", self._in_session())

    async def _cut_retries_short(self) -> None:
        await self._wire.changed.until(lambda: self._updates.gave_up)
        await self.cancel()

    async def _end_of_turn(self) -> Any:
        """Wait for the running turn's last response. If the wait is cancelled, the turn is still running."""
        await self._wire.changed.until(lambda: all(map(self._wire.is_settled, self._prompts)))
        result = None
        try:
            *_, result = map(self._wire.take_result, self._prompts)
            return result
        finally:
            self._prompts = []
            self._requests.withdraw()
            self._updates.meter.add_turn(result)
            ended_well = at(result, "stopReason") == "end_turn"
            self._updates.pass_on(self._updates.tools.end_turn("completed" if ended_well else "failed"))

    async def _read_on(self, patience: float) -> None:
        """Wait until the agent exits or falls quiet."""
        with anyio.move_on_after(_MAX_LINGER):
            while not self._wire.input_ended:
                if not await self._hears_more(patience):
                    return
                patience = _QUIET

    async def _hears_more(self, patience: float) -> bool:
        seen = self._updates.count
        return await self._wire.changed.until(lambda: self._updates.count != seen or self._wire.input_ended, patience)

    async def _shut_down(self) -> None:
        was_cut_short = self._prompts or self._updates.session_id is None
        if self._prompts:
            await self.cancel()
            with anyio.move_on_after(_REPLY_PATIENCE), suppress(RpcError, Disconnected):
                await self._end_of_turn()
            if self._prompts:
                self._updates.meter.add_turn(None)
        if self._updates.session_id and self._handshake.supports("close"):
            await self._try("session/close", self._in_session(), _REPLY_PATIENCE)
        self._wire.outbox.close()
        self._started.kept.close_stdin()
        if self._adapter.dialect.sends_late_chunks:
            await (self._tree.wait(_EXIT_PATIENCE) if was_cut_short else self._read_on(_QUIET))
        await self._tree.stop()
        await self._drain()
        self._updates.flush(is_last=True)

    async def _drain(self) -> None:
        # The pipes end with the tree, unless it handed them to a process outside.
        with anyio.move_on_after(_EXIT_PATIENCE):
            await self._wire.changed.until(lambda: self._wire.input_ended)
            await self._stderr_ended.wait()

    async def _end_with_tree(self) -> None:
        await self._tree.wait()
        await self._drain()
        self._wire.end_input()

    async def _read_stderr(self) -> None:
        await read_text(self._started.kept.stderr, self._diagnose)
        self._stderr_ended.set()

    def _diagnose(self, text: str) -> None:
        self._stderr += text
        if len(self._stderr) > _STDERR_CHARS:
            # Without the word that is cut, which could be the unrecognisable half of a secret.
            self._stderr = re.sub(r"\A\S{1,500}", "…", self._stderr[-_STDERR_CHARS:])
        self._listener.observe(Diagnosed(text))

    async def _call(self, method: str, params: Any) -> Any:
        self._phase = method
        return await self._wire.request(method, params)

    async def _try(self, method: str, params: Any, patience: float) -> Any:
        with anyio.move_on_after(patience), suppress(RpcError, Disconnected):
            return await self._wire.request(method, params)
        return None

    async def _failure(self, error: RpcError | Disconnected, otherwise: ErrorKind) -> AgentFailure:
        if isinstance(error, RpcError):
            cause = " ".join(str(part) for part in (error.message, error.data) if part)
            said = self._updates.last_words.strip()
            if error.code == _AUTH_REQUIRED and said and said not in cause:
                cause += f": {said}"
            message = f"Error {error.code} during {self._phase}: {cause}"
            return reported(message, self._adapter, "auth" if error.code == _AUTH_REQUIRED else otherwise)
        if self._wire.overflowed:
            limit = self._bounds.max_frame_bytes
            message = f"The agent sent a line longer than max_frame_bytes ({limit:,}) during {self._phase}."
            return AgentFailure("protocol", message, "Raise max_frame_bytes under [limits] in the config.")
        exited = await self._tree.wait(_REPLY_PATIENCE + _EXIT_PATIENCE)
        await self._drain()
        if self._tree.launch_error:
            message = f"Could not start {self._adapter.command[0]!r}: {self._tree.launch_error}."
            return AgentFailure("launch", message, hint_for("launch", None))
        ending = self._tree.describe_exit() if exited else "closed its output"
        message = f"The agent {ending} during {self._phase}.{self._last_output()}"
        return AgentFailure("crash", message, "Look at `acp-broker logs` for the cause, and at `changes` for its work.")

    def _last_output(self) -> str:
        return f" Its last output:\n{tail}" if (tail := self._stderr.strip()) else ""

    def _in_session(self) -> dict[str, Any]:
        return {"sessionId": self._updates.session_id}

    def _with_text(self, text: str) -> dict[str, Any]:
        return {**self._in_session(), "prompt": [{"type": "text", "text": text}]}
