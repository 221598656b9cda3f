"""Running git, shielded from the caller's environment and config."""

import os
import subprocess
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.files import Unmeasurable

TIMEOUT = 30
GITLINK = "160000"
SYMLINK = "120000"
_PATHS_AT_ONCE = 500
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}


class Entry(NamedTuple):
    mode: str
    blob: str


def run_git(
    args: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes = b"",
    ok: Container[int] = (0,),
    timeout: float = TIMEOUT,
    pass_fds: Sequence[int] = (),
) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if _is_harmless(name)}
    # The ceiling keeps git from settling on a repository further up.
    own = {"GIT_OPTIONAL_LOCKS": "0", "GIT_CEILING_DIRECTORIES": str(cwd.parent)}
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=cwd,
            env={**inherited, **own, **env},
            input=stdin,
            capture_output=True,
            timeout=timeout,
            pass_fds=pass_fds,
            start_new_session=True,  # a run that Ctrl-C cancels is still measured
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unmeasurable(str(error)) from error
    if done.returncode not in ok:
        raise Unmeasurable(done.stderr.decode(errors="replace").strip() or f"git ended with status {done.returncode}")
    return done.stdout


def split_fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_fields(fields: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{field}\0" for field in fields))


def in_batches(paths: Iterable[str]) -> Iterator[list[str]]:
    """Few enough for a command line."""
    listed = list(paths)
    return (listed[start : start + _PATHS_AT_ONCE] for start in range(0, len(listed), _PATHS_AT_ONCE))


def read_blobs(cat_file: Callable[[bytes], bytes], blobs: Sequence[str]) -> dict[str, bytes]:
    """Those that are still stored, through `git cat-file --batch`."""
    output, position, found = cat_file("\n".join(blobs).encode()) if blobs else b"", 0, dict[str, bytes]()
    while position < len(output):
        start = output.index(b"\n", position) + 1
        blob, _, *size = output[position:start].decode().split()
        position = start + int(size[0]) + 1 if size else start
        found |= {blob: output[start : position - 1]} if size else {}
    return found


def _is_harmless(variable: str) -> bool:
    if variable == "GIT_CONFIG_PARAMETERS":  # the `-c` options of a git that started us
        return False
    return not variable.startswith("GIT_") or variable.startswith("GIT_CONFIG_")
