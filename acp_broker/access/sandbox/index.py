"""A copy of git's index for commands, in which hidden files count as unchanged.

Otherwise `git diff` would take a hidden file for a deleted one, and print what it held.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

_TIME_LIMIT = 30


def index_without(hidden: Sequence[Path], checkout: Path, index: Path, folder: Path) -> str | None:
    """The name of the copy in `folder`, or None if git tracks none of them."""
    names = tuple(str(path.relative_to(checkout)) for path in hidden if checkout in path.parents)
    if not names or not index.is_file():
        return None
    return _copy(names, checkout, index, index.stat().st_ctime_ns, folder)


@lru_cache(64)
def _copy(names: tuple[str, ...], checkout: Path, index: Path, _version: int, folder: Path) -> str | None:
    copy = folder / f"index-{os.urandom(4).hex()}"

    def git(*arguments: str, stdin: bytes = b"") -> bytes:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        settings = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "core.splitIndex=false")
        return subprocess.run(
            ["git", "--literal-pathspecs", *(word for each in settings for word in ("-c", each)), *arguments],
            cwd=checkout,
            env={**inherited, "GIT_INDEX_FILE": str(copy)},
            input=stdin,
            capture_output=True,
            timeout=_TIME_LIMIT,
        ).stdout

    shutil.copy2(index, copy)
    if tracked := git("ls-files", "-z", "--", *names):
        git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=tracked)
        return copy.name
    copy.unlink()
    return None
