"""Judge a shell command part by part, following `cd`."""

import os
from collections.abc import Iterator

from acp_broker.access.paths import Boundary, readings
from acp_broker.access.patterns import allows_everything, matches
from acp_broker.access.read_only import only_reads
from acp_broker.access.rights import Refusal, Rights
from acp_broker.access.shell import HOME, Command, expands, parse, wrapped_script

# Both keep the time linear.
_MAX_FOLDERS = 16
_MAX_SHELLS = 3


def judge_command(text: str, cwd: str | None, rights: Rights) -> Refusal | None:
    if rights.sandboxed:
        return None
    boundary = Boundary(rights)
    try:
        folders = _enter(cwd or ".", {boundary.workspace}, boundary)
        if any(map(allows_everything, rights.allow_commands)):
            return None
        missing = {
            command.source: None
            for command, places in _walk(text, folders, boundary)
            if not any(matches(pattern, command.words) for pattern in rights.allow_commands)
            and not all(only_reads(command.words, place, boundary) for place in places)
        }
    except ValueError as error:
        return Refusal(f"the command cannot run unasked: {error}", access="full")
    if not missing:
        return None
    return Refusal(f"{next(iter(missing))!r} is not an allowed command", allow_command=tuple(missing))


def _walk(text: str, folders: set[str], boundary: Boundary, depth: int = 0) -> Iterator[tuple[Command, set[str]]]:
    """Each program that would run, with every folder that it might run in."""
    if depth > _MAX_SHELLS:
        raise ValueError("it nests too many shells")
    visited = set(folders)
    for command in parse(text):
        if command.before not in ("&&", "|"):  # runs even if an earlier `cd` failed
            folders = set(visited)
        if expands(command.words[0].removeprefix(HOME)):
            raise ValueError("its program is a wildcard")
        if (script := wrapped_script(command.words)) is not None:
            yield from _walk(script, folders, boundary, depth + 1)
        elif command.words[0] == "cd":
            entered = _enter(_destination(command), folders, boundary)
            may_have_no_effect = command.before.endswith("|") or command.after == "|"
            folders = entered | folders if may_have_no_effect else entered
            visited |= entered
            if len(visited) > _MAX_FOLDERS:
                raise ValueError("it changes folder too often")
        else:
            yield command, folders


def _destination(cd: Command) -> str:
    match cd.words:
        case (_, folder) if not expands(folder) and not folder.startswith(("-", "+")):
            return folder
    raise ValueError("its `cd` does not name one plain folder")


def _enter(folder: str, starts: set[str], boundary: Boundary) -> set[str]:
    if folder.startswith("~") or not all(boundary.contains(folder, start) for start in starts):
        raise ValueError(f"it would run in {folder!r}, outside the workspace")
    return {place for start in starts for place in readings(os.path.join(start, folder))}
