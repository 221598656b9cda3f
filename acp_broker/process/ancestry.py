"""Finding the run that a process is inside. Agents strip the environment, so the way there is by its ancestors."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acp_broker.process.launch import KEEPER

RUN_LINK = "ACP_BROKER_RUN_LINK"
"""A sandbox cannot see where its keeper stands, so this word on bubblewrap's command line leads to the run's folder."""
_KEEPER_ENDING = os.sep.join(Path(KEEPER).parts[-3:])


def enclosing_run_folder(pid: int) -> Path | None:
    """Each agent's keeper stands in its run's folder."""
    return next((folder for folder in map(Path, _keepers_folders(pid)) if folder.parent.name == "runs"), None)


def _keepers_folders(pid: int) -> Iterator[str]:
    if sys.platform == "linux":
        # Every command starts with this walk, and psutil takes longer to import than the walk takes.
        with suppress(OSError):
            while pid := int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]):
                argv = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
                if argv[0].endswith("bwrap") and RUN_LINK in argv:
                    yield os.readlink(argv[argv.index(RUN_LINK) + 1])
                elif _is_keeper(argv):
                    yield os.readlink(f"/proc/{pid}/cwd")
    else:
        import psutil

        with suppress(psutil.Error):
            yield from (parent.cwd() for parent in psutil.Process(pid).parents() if _is_keeper(parent.cmdline()))


def _is_keeper(argv: list[str]) -> bool:
    return len(argv) > 3 and argv[3].endswith(_KEEPER_ENDING)
