"""What a run asks of the agent that it starts."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from acp_broker.contract.config import McpServer
from acp_broker.contract.task import Access


class Needs(NamedTuple):
    access: Access
    workspace: Path
    root: Path
    """The top of the checkout that holds the workspace, or the workspace itself."""
    state_folder: Path
    is_trusted: bool = False
    model: str | None = None
    effort: str | None = None
    mcp_servers: Mapping[str, McpServer] = {}
    max_cost_usd: float | None = None
    can_ask: bool = False
    earlier_session: str | None = None
    earlier_cost: float = 0
    is_checkup: bool = False
    reachable: tuple[Path, ...] = ()
    """Further paths that the agent's own process must see."""
    original: Path | None = None
    """The folder that the workspace is a copy of."""
    origins: tuple[Path, ...] = ()
    """The checkout that `root` is a copy of, then that one's own."""
    borrowed_objects: tuple[Path, ...] = ()
    """For a copy of a checkout: the folders in which its own git folder finds the history."""
    allow_hosts: tuple[str, ...] = ()
    allow_paths: tuple[Path, ...] = ()
    hide: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()

    @property
    def at_launch(self) -> "Needs":
        """Without what is settled only in the handshake, or matters only to a sandbox."""
        names = dict.fromkeys(self.mcp_servers, McpServer.model_construct())
        return self._replace(mcp_servers=names, earlier_session=None, earlier_cost=0, reachable=())

    @property
    def folders(self) -> list[Path]:
        """From the root down to the workspace."""
        lineage = (*self.workspace.parents[::-1], self.workspace)
        return [folder for folder in lineage if folder.is_relative_to(self.root)]

    @property
    def original_folders(self) -> list[Path]:
        """The same in the checkout that the workspace is a copy of."""
        return list((self.original, *self.original.parents)[: len(self.folders)][::-1]) if self.original else []
