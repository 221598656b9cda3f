"""A run's work as both versions of each file. `changes`, `diff`, the merge, commits and `undo` all come from it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.runs.workspace.files import (
    MAX_LARGE_BYTES,
    Candidate,
    Large,
    Unmeasurable,
    Version,
    delete_folder,
    write_version,
)

_FORMAT_VERSION = 1
_INDEX = "index.json"


class ChangeSet(NamedTuple):
    files: list[Candidate]
    prefix: str = ""
    """From the top of the checkout, where the paths start, to the workspace: "" or "some/folder/"."""
    head: str | None = None
    """The commit that the work began on."""
    started_ns: int = 0
    ignored: tuple[str, ...] = ()
    """Those of the files that git ignores, and that no commit should have."""
    began_as: tuple[tuple[str, Version | None], ...] = ()
    """Those of the files whose `before` has since caught up with the checkout, as they were at first."""
    folder_modes: tuple[tuple[str, int], ...] = ()
    """Of the new folders that hold them."""

    def digest(self) -> str:
        from hashlib import sha256

        found = sha256()
        for path, *sides in self.files:
            shown = [side and (side.mode, side.content, side.large and side.large[1:]) for side in sides]
            found.update(ascii((path, shown)).encode())
        return found.hexdigest()

    def reversed(self) -> "ChangeSet":
        return self._replace(files=[Candidate(path, after, before) for path, before, after in self.files])


def save(changes: ChangeSet, folder: Path, conceal: Callable[[bytes], bytes]) -> None:
    """Replace what `folder` holds. `conceal` takes the secrets out of each name and content."""
    new = folder / os.urandom(4).hex()
    new.mkdir(mode=0o700, parents=True)
    with (new / "contents").open("wb") as contents:

        def put(data: bytes) -> list[int]:
            concealed = conceal(data)
            return [contents.tell(), contents.write(concealed), len(data) if concealed != data else -1]

        def put_version(version: Version | None) -> Any:
            if version is None:
                return None
            large = version.large
            if large and large.size <= MAX_LARGE_BYTES and large.is_there:
                write_version(version, file := new / os.urandom(8).hex())
                large = large._replace(file=str(file))
            return version.mode, None if version.content is None else put(version.content), large

        files = [(put(os.fsencode(path)), put_version(old), put_version(now)) for path, old, now in changes.files]
        ignored = [put(os.fsencode(path)) for path in changes.ignored]
        began_as = [(put(os.fsencode(path)), put_version(version)) for path, version in changes.began_as]
        modes = [(put(os.fsencode(path)), mode) for path, mode in changes.folder_modes]
    fields = {**changes._asdict(), "files": files, "ignored": ignored, "began_as": began_as, "folder_modes": modes}
    (new / _INDEX).write_text(json.dumps({"version": _FORMAT_VERSION, "folder": new.name, "changes": fields}))
    (new / _INDEX).replace(folder / _INDEX)
    for old in folder.iterdir():
        if old.name not in (_INDEX, new.name):
            delete_folder(old)


def load(folder: Path, reveal: Callable[[bytes], bytes | None]) -> ChangeSet | None:
    """`reveal` puts secrets back, and gives None if it lacks one."""
    try:
        index = json.loads((folder / _INDEX).read_bytes())
    except FileNotFoundError:
        return None
    if index["version"] > _FORMAT_VERSION:
        raise Unmeasurable(f"{folder} has format {index['version']}, from a newer acp-broker. Upgrade to open it")
    contents, fields = (folder / index["folder"] / "contents").read_bytes(), index["changes"]

    def get(offset: int, size: int, whole_size: int) -> bytes:
        data = contents[offset : offset + size]
        revealed = data if whole_size < 0 else reveal(data)
        if revealed is None or whole_size not in (-1, len(revealed)):
            raise Unmeasurable("its files held a secret that is not in this environment. Set that variable again")
        return revealed

    def get_version(stored: Any) -> Version | None:
        return stored and Version(stored[0], stored[1] and get(*stored[1]), stored[2] and Large(*stored[2]))

    files = [
        Candidate(os.fsdecode(get(*path)), get_version(old), get_version(now)) for path, old, now in fields["files"]
    ]
    ignored = tuple(os.fsdecode(get(*path)) for path in fields["ignored"])
    began_as = tuple((os.fsdecode(get(*path)), get_version(version)) for path, version in fields["began_as"])
    modes = tuple((os.fsdecode(get(*path)), mode) for path, mode in fields["folder_modes"])
    return ChangeSet(files, fields["prefix"], fields["head"], fields["started_ns"], ignored, began_as, modes)


def prefix_in(folder: Path) -> str:
    try:
        return str(json.loads((folder / _INDEX).read_bytes())["changes"]["prefix"])
    except FileNotFoundError:
        return ""
