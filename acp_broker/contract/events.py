"""What crosses from an agent to its run, and from a run to whoever follows it. None of it is shaped by ACP."""

from typing import Any, Literal, NamedTuple, get_args


class Action(NamedTuple):
    """What an agent asks permission for."""

    kind: str
    title: str
    command: str | None = None
    cwd: str | None = None
    paths: tuple[str, ...] = ()
    mcp_server: str | None = None
    once: bool = True
    """Whether it can be granted for this one time. Some agents offer only a lasting grant."""
    diff: str | None = None
    hosts: tuple[str, ...] = ()
    """Each with its port."""
    leaves_sandbox: bool = False
    call_id: str = ""


class Form(NamedTuple):
    """An agent's own question."""

    message: str
    fields: dict[str, dict[str, Any]]
    """A JSON Schema for each value that it asks for."""
    required: tuple[str, ...] = ()


class Said(NamedTuple):
    text: str
    starts_message: bool


class Thought(NamedTuple):
    text: str


class ToolCalled(NamedTuple):
    """A tool call began or changed. Its title is empty until the agent says what the call does."""

    id: str
    kind: str
    title: str
    state: Literal["open", "completed", "failed"]
    is_new: bool
    paths: tuple[str, ...] = ()
    """What an edit that has ended says that it changed."""


class Planned(NamedTuple):
    done: int
    total: int
    step: str | None


class Noticed(NamedTuple):
    """Text from the agent's program, not from its model."""

    text: str


class Diagnosed(NamedTuple):
    """Standard error, or noise between frames."""

    text: str


class Exchanged(NamedTuple):
    """One frame as it was on the wire, for the record only."""

    direction: Literal["sent", "received"]
    frame: bytes


class Heard(NamedTuple):
    """A sign of life that says nothing else."""


AgentEvent = Heard | Said | Thought | ToolCalled | Planned | Noticed | Diagnosed | Exchanged

EventType = Literal[
    "status", "prompt", "message", "thought", "tool", "plan", "denied", "question", "check", "steer", "notice", "stderr"
]
EVENT_TYPES: tuple[EventType, ...] = get_args(EventType)


class Event(NamedTuple):
    """One entry of a run's transcript."""

    type: EventType
    time: float
    """Seconds since the run was accepted."""
    text: str
    continues: bool = False
    """Whether `text` carries on the previous entry of its type, as streamed text does."""
