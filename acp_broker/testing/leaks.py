"""Finding the processes that a test started and left, by a mark that only they can have."""

import os
import shlex
import time
from contextlib import suppress

import psutil

VARIABLE = "ACP_BROKER_TEST"
_POLL_SECONDS = 0.01
# Python starts these once, and keeps them for all later tests.
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


def end_leaks(root: str, began: float, patience: float) -> list[str]:
    """Kill and describe what is still there after `patience`, of the test with this folder and time of start."""
    give_up = time.monotonic() + patience
    while (leaks := _find(root, began)) and time.monotonic() < give_up:
        time.sleep(_POLL_SECONDS)
    for process in leaks:
        # psutil compares start times first, so a reused pid is never signalled.
        with suppress(psutil.Error):
            process.kill()
    return [f"leaked process {process.pid}: {shlex.join(words):.300}" for process, words in leaks.items()]


def _find(root: str, began: float) -> dict[psutil.Process, list[str]]:
    found = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.create_time() >= began and _is_marked(process, root):
                for each in (process, *process.children(recursive=True)):
                    with suppress(psutil.Error):
                        if each.status() != psutil.STATUS_ZOMBIE:
                            found[each] = each.cmdline()
    return found


def _is_marked(process: psutil.Process, root: str) -> bool:
    words = process.cmdline()
    if any(helper in word for word in words for helper in _HELPERS):
        return False
    # A stub that was started with no environment still has its log in the test's folder.
    is_stub = words[1:3] == ["-I", "-S"] and words[4:5] == ["--log"] and os.path.dirname(words[5]) == root
    return is_stub or process.environ().get(VARIABLE) == root
