"""What a run may do, and the answer when that is not enough."""

from pathlib import Path
from typing import Literal, NamedTuple


class Rights(NamedTuple):
    access: Literal["read", "edit", "full"]
    workspace: Path
    allow_commands: tuple[str, ...] = ()
    mcp_servers: tuple[str, ...] = ()
    sandboxed: bool = False  # an OS sandbox of ours confines whatever the agent runs


class Refusal(NamedTuple):
    """Why not, and the narrowest setting that would allow it: patterns to add, else a level."""

    reason: str
    allow_command: tuple[str, ...] = ()
    access: Literal["edit", "full"] | None = None
