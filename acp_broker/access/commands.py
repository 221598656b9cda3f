"""Judge a shell command part by part, following `cd`."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from acp_broker.access.committing import only_commits
from acp_broker.access.edits import Edits
from acp_broker.access.paths import Boundary, readings
from acp_broker.access.patterns import allows_everything, matches
from acp_broker.access.read_only import only_reads
from acp_broker.access.rights import Refusal, Rights
from acp_broker.access.shell import HOME, Command, expands, has_glob, layers, parse, wrapped_script

# These keep the time linear.
_MAX_FOLDERS = 16
_MAX_SHELLS = 3

_Effect = Literal["read", "edit", "other"]


class _Part(NamedTuple):
    command: Command
    words: tuple[str, ...]  # less wrappers
    folders: set[str]  # every one that it might run in
    is_parallel: bool  # to other parts


class _Verdict(NamedTuple):
    source: str
    is_matched: bool
    effect: _Effect


def judge_command(text: str, cwd: str | None, rights: Rights) -> Refusal | None:
    """As it would run with no sandbox."""
    try:
        verdicts = _judge_parts(text, cwd, rights)
    except ValueError as error:
        return Refusal(f"the command cannot run unasked: {error}", access="full")
    covered = ("read",) if rights.access == "read" else ("read", "edit")
    missing = [each for each in verdicts if not each.is_matched and each.effect not in covered]
    if not missing:
        return None
    if other := next((each for each in missing if each.effect != "edit"), None):
        sources = tuple(dict.fromkeys(each.source for each in missing))
        return Refusal(f"{other.source!r} is not an allowed command", allow_command=sources)
    return Refusal(f"read access cannot change files, as {missing[0].source!r} would", access="edit")


def is_named(text: str, cwd: str | None, rights: Rights) -> bool:
    """Whether `allow_commands` names a part of the command, and the other parts only read."""
    try:
        verdicts = _judge_parts(text, cwd, rights)
    except ValueError:
        return False
    unnamed = [each for each in verdicts if not each.is_matched]
    return len(unnamed) < len(verdicts) and all(each.effect == "read" for each in unnamed)


def _may_fork(commands: list[Command]) -> bool:
    """dash runs what comes before `&>` in the background."""
    return any(command.after.startswith("&>") for command in commands)


def _judge_parts(text: str, cwd: str | None, rights: Rights) -> list[_Verdict]:
    boundary = rights.boundary
    starts = _enter(cwd or ".", {boundary.workspace}, boundary)
    if any(map(allows_everything, rights.allow_commands)):
        return [_Verdict(text, True, "other")]
    parts = list(_walk(text, starts, boundary, rights))
    edits = Edits(boundary, {folder for part in parts for folder in part.folders} | starts)
    verdicts: list[_Verdict] = []
    may_edit = True

    def admit(words: tuple[str, ...], folder: str) -> bool:
        return edits.admit(words, folder) or only_commits(words, folder, boundary)

    for command, words, folders, is_parallel in parts:
        if words[0] == "cd":
            continue
        effect: _Effect = "other"
        has_unknown_matches = edits.has_made and any(map(has_glob, words))
        if not has_unknown_matches and all(only_reads(words, folder, boundary) for folder in folders):
            effect = "read"
        elif may_edit and not is_parallel and all(admit(words, folder) for folder in sorted(folders)):
            effect = "edit"
        else:
            may_edit = False  # it may leave a link where a later edit would write
        verdicts.append(_Verdict(command.source, _is_matched(command, rights), effect))
    return verdicts


def _is_matched(command: Command, rights: Rights) -> bool:
    return any(matches(pattern, words) for words in layers(command.words) for pattern in rights.allow_commands)


def _walk(
    text: str, folders: set[str], boundary: Boundary, rights: Rights, depth: int = 0, *, in_parallel: bool = False
) -> Iterator[_Part]:
    """Each program that would run, and each `cd` with the folders that it leads to."""
    if depth > _MAX_SHELLS:
        raise ValueError("it nests too many shells")
    visited = set(folders)
    commands = parse(text)
    in_parallel |= _may_fork(commands)
    for command in commands:
        is_parallel = in_parallel or command.is_piped
        if command.before not in ("&&", "|"):  # runs even if an earlier `cd` failed
            folders = set(visited)
        if expands(command.words[0].removeprefix(HOME)):
            raise ValueError("its program is a wildcard")
        unwrapped = layers(command.words)
        # On a terminal `nohup` writes a file, so only a pattern can allow what it runs.
        words = next((layer for layer in unwrapped if layer[0] == "nohup"), unwrapped[-1])
        script = wrapped_script(words)
        if script is not None and (words == command.words or not _is_matched(command, rights)):
            yield from _walk(script, folders, boundary, rights, depth + 1, in_parallel=is_parallel)
            continue
        if words[0] == "cd":
            entered = _enter(_destination(command), folders, boundary)
            may_have_no_effect = command.before.endswith("|") or command.after == "|"
            folders = entered | folders if may_have_no_effect else entered
            visited |= entered
            if len(visited) > _MAX_FOLDERS:
                raise ValueError("it changes folder too often")
        yield _Part(command, words, folders, is_parallel)


def _destination(cd: Command) -> str:
    match cd.words:
        case (_, folder) if not expands(folder) and not folder.startswith(("-", "+")):
            return folder
    raise ValueError("its `cd` does not name one plain folder")


def _enter(folder: str, starts: set[str], boundary: Boundary) -> set[str]:
    if folder.startswith("~") or not all(boundary.contains(folder, start) for start in starts):
        raise ValueError(f"it would run in {folder!r}, outside the workspace")
    return {place for start in starts for place in readings(os.path.join(start, folder))}
