"""Finding a tree's processes by the marker in their environment, where no subreaper holds them."""

import time
from contextlib import suppress

import psutil

from acp_broker.process.launch import TREE_VARIABLE

_PATIENCE = 5


def kill_strays(marker: str) -> None:
    give_up = time.monotonic() + _PATIENCE
    while (strays := _find(marker)) and time.monotonic() < give_up:
        for process in strays:
            # psutil compares start times first, so a reused pid is never signalled.
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def _find(marker: str) -> set[psutil.Process]:
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if marker in process.environ().get(TREE_VARIABLE, "").split():
                found.add(process)
                found.update(child for child in process.children(True) if child.status() != psutil.STATUS_ZOMBIE)
    return found
