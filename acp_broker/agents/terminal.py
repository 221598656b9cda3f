"""A session with an agent that has a prompt in place of ACP, on a pseudo-terminal."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Self

import anyio
import anyio.to_thread
import pexpect
from pexpect.fdpexpect import fdspawn

from acp_broker.agents.attachments import Attachment
from acp_broker.agents.failure import AgentFailure, reported
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Bounds, Facts, Listener, StopReason
from acp_broker.contract.config import Terminal
from acp_broker.contract.events import Diagnosed, Heard, Said
from acp_broker.process.tree import ProcessTree
from acp_broker.rpc.pipes import Outbox
from acp_broker.support.concurrency import background

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])|\r")
_TYPED_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# A prompt counts once nothing follows it: streamed text can look like one for a moment.
_QUIET = 0.15
_WINDOW = 4000
_CTRL_C = b"\x03"


class TerminalSession:
    usage = None
    can_inject = False

    def __init__(self, started: Started, terminal: Terminal, bounds: Bounds, listener: Listener) -> None:
        self.model = started.needs.model
        self._started = started
        self._terminal = terminal
        self._dialect = started.agent.adapter.dialect
        self._bounds = bounds
        self._listener = listener
        self._tree = ProcessTree(started.kept)
        self._keyboard = Outbox(started.kept.stdin)
        self._screen = fdspawn(
            started.kept.stdout, encoding="utf-8", codec_errors="replace", use_poll=True, maxread=65536
        )
        self._output: list[str] = []
        self._size = 0
        self._partial_line = ""
        self._echo: set[str] = set()
        self._in_turn = self._has_spoken = self._was_cancelled = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        async with self._tree.running(), background() as tasks:
            tasks.start_soon(self._keyboard.keep_writing)
            try:
                yield self
            finally:
                self._keyboard.close()
                self._take(self._partial_line)

    async def open(self, title: str) -> Facts:
        with anyio.move_on_after(self._bounds.startup_timeout):
            await self._read_until(self._terminal.ready, "start-up")
            keys = ", ".join(self._started.secret_names)
            version = self._dialect.version_in_banner and re.search(self._dialect.version_in_banner, self._tail())
            return Facts(
                steering="by Ctrl-C and a new message",
                credential=f"{keys} in its environment" if keys else None,
                version=version[1] if version else None,
            )
        message = f"The agent's output did not match `ready` within startup_timeout. It ends: {self._tail()!r}"
        raise AgentFailure("launch", message, "Correct `terminal.ready` in the agent's profile.")

    async def prompt(self, text: str, images: Sequence[Attachment] = ()) -> StopReason:
        if images:
            raise AgentFailure("launch", "An agent on a terminal takes no images.", "Use an ACP agent.")
        lines = _TYPED_CONTROLS.sub("", text).expandtabs(4).split("\n")
        if self._terminal.multiline:
            opening, closing = (line.replace("{{tag}}", self._started.kept.marker) for line in self._terminal.multiline)
            # A line of the text that equals the closing one would turn the rest into commands.
            lines = [opening, *(f"{line} ." if line.strip() == closing else line for line in lines), closing]
        else:
            lines = [" ".join(filter(None, lines))]
        self._output, self._size, self._echo = [], 0, set(filter(None, lines))
        self._in_turn, self._has_spoken, self._was_cancelled = True, False, False
        self._keyboard.put("".join(f"{line}\n" for line in lines).encode())
        await self._read_until(self._terminal.done or self._terminal.ready, "the turn")
        self._in_turn = False
        return "cancelled" if self._was_cancelled else self._conclude("".join(self._output))

    async def inject(self, text: str) -> bool:
        return False

    async def cancel(self) -> None:
        if self._in_turn:
            self._was_cancelled = True
            self._keyboard.put(_CTRL_C)

    def _check_for_error(self, output: str) -> None:
        if self._terminal.error and (error := re.search(self._terminal.error, output)):
            raise reported(error[0].strip(), self._started.agent.adapter, "provider")

    def _conclude(self, output: str) -> StopReason:
        self._check_for_error(output)
        matches = list(re.finditer(self._terminal.answer, output)) if self._terminal.answer else []
        answer = matches[-1][matches[-1].lastindex or 0] if matches else output
        self._listener.observe(Said(answer.strip(), True))
        self._listener.caught_up()
        return "end_turn"

    async def _read_until(self, pattern: str, phase: str) -> None:
        while True:
            text = await anyio.to_thread.run_sync(self._read)
            if text is None:
                await self._tree.wait(1)
                message = f"The agent {self._tree.describe_exit()} during {phase}. Its last output:\n{self._tail()}"
                raise AgentFailure("crash", message, "Look at `acp-broker logs` for the cause.")
            if text:
                lines, newline, self._partial_line = (self._partial_line + text).rpartition("\n")
                self._take(lines + newline)
                self._check_size(len(text))
                if self._dialect.last_retry and re.search(self._dialect.last_retry, lines):
                    self._check_for_error(self._tail())
                continue
            # The terminal's own start counts as the start of a line.
            ends_with = re.compile(f"(?:{pattern})\\s*\\Z")
            if self._keyboard.is_empty and (match := ends_with.search("\n" + self._tail())):
                unfinished = _ESCAPES.sub("", self._partial_line)
                self._partial_line = ""
                whole = "".join(self._output) + unfinished
                self._output = [whole[: max(len(whole) - len(match[0]), 0)]]
                return

    def _read(self) -> str | None:
        try:
            return str(self._screen.read_nonblocking(self._screen.maxread, _QUIET))
        except pexpect.TIMEOUT:
            return ""
        except pexpect.EOF:
            return None

    def _take(self, raw: str) -> None:
        text = _ESCAPES.sub("", raw)
        if self._in_turn and not self._has_spoken:
            # A program that edits its own input line echoes it.
            text = "".join(line for line in text.splitlines(True) if line.rstrip("\n") not in self._echo)
        if self._terminal.noise and self._in_turn:
            text = re.sub(self._terminal.noise, "", text)
        self._output.append(text)
        if not self._in_turn:
            self._listener.observe(Diagnosed(text))
        elif text and not self._was_cancelled and (self._has_spoken or not text.isspace()):
            self._listener.observe(Said(text, not self._has_spoken))
            self._has_spoken = True
        self._listener.observe(Heard())
        self._listener.caught_up()

    def _check_size(self, added: int) -> None:
        self._size += added
        if self._size > self._bounds.max_frame_bytes:
            message = "The agent printed more than max_frame_bytes in one turn."
            raise AgentFailure("protocol", message, "Raise max_frame_bytes under [limits] in the config.")

    def _tail(self) -> str:
        recent = "".join(piece[-_WINDOW:] for piece in self._output[-200:])
        return (recent + _ESCAPES.sub("", self._partial_line[-_WINDOW:]))[-_WINDOW:]
