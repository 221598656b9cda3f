"""Plain `git add` and `git commit` in a copy of a checkout, where they reach nothing but the copy's own git folder."""

import re
import subprocess

from acp_broker.access.paths import Boundary, list_folder
from acp_broker.access.read_only import only_reads

_FLAGS = {
    "add": r"-[Auv]+|--all|--update|--",
    "commit": r"-[aqnv]+|--(all|quiet|amend|no-edit|no-verify|allow-empty)|--message=.*|--",
}
_TAKES_MESSAGE = r"-[aqnv]*m|--message"


def only_commits(words: tuple[str, ...], cwd: str, boundary: Boundary) -> bool:
    if len(words) < 2 or words[0] != "git" or words[1] not in _FLAGS:
        return False
    # A hidden file could be read back from the index.
    if not boundary.rights.own_git or boundary.hide or not only_reads(("git", "status"), cwd, boundary):
        return False
    rest, has_message = iter(words[2:]), words[1] == "add"
    for word in rest:
        if words[1] == "commit" and re.fullmatch(_TAKES_MESSAGE, word):
            has_message = next(rest, None) is not None
        elif word.startswith("-") and not re.fullmatch(_FLAGS[words[1]], word, re.S):
            return False
        has_message |= word.startswith(("--message=", "--no-edit"))
    return has_message and not _has_hooks(cwd)


def _has_hooks(cwd: str) -> bool:
    """A hook may run code that the agent wrote."""
    argv = ["git", "rev-parse", "--path-format=absolute", "--git-path", "hooks"]
    try:
        return bool(list_folder(subprocess.check_output(argv, cwd=cwd, timeout=10, text=True).strip()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return True
