"""What a run may do, and the answer when that is not enough."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from acp_broker.access.globs import Rule

if TYPE_CHECKING:
    from acp_broker.access.paths import Boundary


class _Rights(NamedTuple):
    access: Literal["read", "edit", "full"]
    workspace: Path
    allow_commands: tuple[str, ...] = ()
    mcp_servers: tuple[str, ...] = ()
    sandboxed: bool = False
    """Whether an OS sandbox confines the agent's commands."""
    allow_hosts: tuple[str, ...] = ()
    allow_paths: tuple[Path, ...] = ()
    hide: tuple[Rule, ...] = ()
    protect: tuple[Rule, ...] = ()
    project: tuple[Path, ...] = ()
    """The checkouts that the workspace is part of, or a copy of."""
    originals: tuple[Path, ...] = ()
    """The folder that the workspace is a copy of, and that one's own. Globs hold there too."""
    borrowed_objects: tuple[Path, ...] = ()
    own_git: Path | None = None
    """The git folder of a copy, in which commands may commit."""
    private: tuple[Path, ...] = ()
    """The broker's own folders."""
    env: tuple[tuple[str, str], ...] = ()
    """What the profile lays over the broker's environment, in which toolchains are looked for."""


class Rights(_Rights):
    @cached_property
    def boundary(self) -> "Boundary":
        from acp_broker.access.paths import Boundary

        return Boundary(self)


class Refusal(NamedTuple):
    """Why not, and the narrowest setting that would allow it: patterns, hosts or paths to add, else a level."""

    reason: str
    allow_command: tuple[str, ...] = ()
    access: Literal["edit", "full"] | None = None
    allow_hosts: tuple[str, ...] = ()
    allow_paths: tuple[str, ...] = ()
    is_final: bool = False
    """A rule forbids it, so nobody is asked."""
