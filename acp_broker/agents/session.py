"""What a run needs of an agent, whatever the agent speaks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from acp_broker.agents.attachments import Attachment
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.file_tools import FileToolGuard
from acp_broker.contract.events import Action, AgentEvent, Form
from acp_broker.contract.run import Usage

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]


class Facts(NamedTuple):
    """What the handshake showed."""

    steering: str
    credential: str | None = None
    version: str | None = None
    is_logged_out: bool = False
    session: str | None = None
    restorable_session: str | None = None


class Listener(Protocol):
    def observe(self, event: AgentEvent) -> None: ...

    def caught_up(self) -> None:
        """All that the agent has sent so far has been observed."""

    async def judge(self, action: Action) -> str | None:
        """None to allow it, or else what to tell the model."""

    async def fill_in(self, form: Form) -> dict[str, Any] | None:
        """The values, or None to decline."""


class Place(NamedTuple):
    """Where a command runs, or why it does not."""

    is_outside: bool = False
    refusal: str | None = None


class CommandJudge(Protocol):
    file_tools: FileToolGuard | None
    paused: Callable[[], AbstractAsyncContextManager[object]]
    """Keeps the sandbox's processes still."""

    @property
    def has_lent_a_path(self) -> bool:
        """Whether the agent's last request was for a file that it has only by a person's answer."""

    async def place(self, command: str, cwd: str) -> Place: ...

    async def judge_host(self, host: str) -> str | None: ...

    def note_folder(self, folder: str) -> None:
        """The agent's next command starts there."""

    def note_taken_back(self, name: str, kept_at: Path | None) -> str:
        """Returns what to tell the model."""

    def fail(self, failure: AgentFailure) -> None: ...


class Session(Protocol):
    """Methods raise AgentFailure when the agent cannot go on."""

    @property
    def model(self) -> str | None: ...

    @property
    def usage(self) -> Usage | None: ...

    @property
    def can_inject(self) -> bool: ...

    def running(self) -> AbstractAsyncContextManager[object]:
        """Leaving it ends the agent and all that it started."""

    async def open(self, title: str) -> Facts:
        """Get ready for the first prompt."""

    async def prompt(self, text: str, images: Sequence[Attachment] = ()) -> StopReason:
        """Run one turn to its end."""

    async def inject(self, text: str) -> bool:
        """Add `text` to the running turn, and say whether the agent took it."""

    async def cancel(self) -> None:
        """Ask the running turn to end."""


class Bounds(NamedTuple):
    startup_timeout: float
    max_frame_bytes: int
