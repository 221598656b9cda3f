"""The disk as a sandbox shows it, in bubblewrap's words."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from acp_broker.access.paths import Boundary, real
from acp_broker.access.toolchains import without_secrets

SHARED = Path("/run/acp-broker-shared")
"""Where commands see the files that the broker puts in place of others."""
_MAX_LINKS = 40
# git runs outside the sandbox too, and these can name programs or other repositories.
_OBEYED_BY_GIT = ("config", "commondir", "hooks", "modules", "objects/info")

_Mounts = dict[Path, list[str]]


def layered_caches(boundary: Boundary) -> dict[Path, bool]:
    """The caches that commands write to a private layer of, each with whether a build needs what it holds."""
    tools = boundary.toolchains
    found = {**dict.fromkeys(map(real, tools.caches), False), **dict.fromkeys(map(real, tools.package_stores), True)}
    return {
        path: is_needed
        for path, is_needed in found.items()
        if path.is_dir()
        and found.keys().isdisjoint(path.parents)
        and not (boundary.root.is_relative_to(path) or boundary.hide.match(str(path)))
        and not (path.is_relative_to(boundary.root) and not tools.home.is_relative_to(boundary.root))
    }


def whole_view(boundary: Boundary, scratch: Path) -> list[str]:
    """What holds for a whole run. It is mounted before any command has run, so none can have laid a link in its way."""
    tools = boundary.toolchains
    named = [*boundary.visible, Path(sys.base_prefix), Path("/etc/resolv.conf")]
    shown = [path for path in named if path.exists() and not boundary.hide.match(str(real(path)))]
    mounts: _Mounts = {}
    for number, path in enumerate(sorted(map(real, (Path("/tmp"), Path("/var/tmp"), *tools.written_to)))):
        if path != Path("/") and not boundary.shows(path) and path not in mounts:
            (scratch / str(number)).mkdir()
            mounts[path] = ["--bind", str(scratch / str(number))]
    private = set(mounts)
    # A tool in the workspace, such as its .venv, is as writable as the rest of it.
    apart = (path for path in map(real, shown) if boundary.root not in path.parents or not boundary.shows(path.parent))
    mounts |= {path: ["--ro-bind", str(path)] for path in (*apart, *boundary.git_folders)}
    mounts |= {path: ["--tmpfs"] for path in boundary.concealed if path.is_dir() and boundary.shows(path.parent)}
    # The user's own get fresh mounts for each command.
    mounts |= {path: ["--ro-bind", os.devnull] for path in secret_files(boundary) if path.is_relative_to("/etc")}
    mounts[boundary.root] = ["--ro-bind" if boundary.rights.access == "read" else "--bind", str(boundary.root)]
    mounts |= {path: ["--ro-bind", str(path)] for path in layered_caches(boundary)}
    if own_git := boundary.rights.own_git:
        mounts |= {path: ["--bind", str(path)] for path in (own_git, own_git / "objects")}
        mounts |= {own_git / name: ["--ro-bind", str(own_git / name)] for name in _OBEYED_BY_GIT}

    def above(path: Path) -> Path | None:
        return next((parent for parent in path.parents if parent in mounts), None)

    def is_ours(path: Path) -> bool:
        """Whether the sandbox's folder there is one that we made, and not the user's."""
        return (parent := above(path)) is None or parent in private or mounts[parent] == ["--tmpfs"]

    for link in {link for path in (*shown, tools.home, Path("/tmp")) for link in _links_to(path)}:
        if link not in mounts and is_ours(link):
            mounts[link] = ["--symlink", os.readlink(link)]
    for number, file in enumerate(tools.settings):
        if (place := real(file.parent) / file.name) not in mounts and is_ours(place):
            with suppress(OSError):
                copy = scratch / f"settings{number}"
                if (parent := above(place)) in private:
                    copy = Path(mounts[parent][1], place.relative_to(parent))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(without_secrets(file.read_text(errors="replace")))
                if parent not in private:
                    mounts[place] = ["--ro-bind", str(copy)]
    is_needed = {
        path: words != ["--ro-bind", str(path)] or is_ours(path) or mounts[above(path) or path][0] != "--ro-bind"
        for path, words in mounts.items()
    }
    return in_order({path: words for path, words in mounts.items() if is_needed[path]})


def secret_files(boundary: Boundary) -> list[Path]:
    return [path for path in boundary.concealed if path.is_file() and boundary.shows(path.parent)]


def devices() -> list[str]:
    """As bubblewrap's `--dev`, which would put the holder into a second user namespace that no command can join."""
    nodes = (f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty"))
    links = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"}
    links |= {name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))}
    return [
        *(word for node in nodes for word in ("--dev-bind-try", node, node)),
        *(word for name, target in links.items() for word in ("--symlink", target, f"/dev/{name}")),
        *("--tmpfs", "/dev/shm", "--dir", "/dev/pts"),
    ]


def guarding(root: Path, protected: Iterable[Path], hidden: Iterable[Path]) -> _Mounts:
    """Mounts that keep these from being changed or read."""
    mounts = {path: ["--ro-bind-try", str(path)] for path in protected}
    # A device cannot be opened on such a mount, so a hidden file gives an error and not an empty text.
    mounts |= {path: ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull] for path in hidden if path.exists()}
    covering = {path for path, words in mounts.items() if words == ["--tmpfs"]}
    mounts = {path: words for path, words in mounts.items() if covering.isdisjoint(path.parents)}
    # A mount point cannot be renamed. Else a command could move the folder above aside and make a new one.
    pinned = {parent for path in mounts for parent in path.parents if root in parent.parents}
    free = {path for path in pinned if mounts.keys().isdisjoint((path, *path.parents))}
    return {path: ["--bind-try", str(path)] for path in free} | mounts


def in_order(mounts: _Mounts) -> list[str]:
    """Later mounts cover earlier ones, so outer paths go first."""
    emptied = [word for path, words in mounts.items() if words == ["--tmpfs"] for word in ("--remount-ro", str(path))]
    return [*(word for path in sorted(mounts) for word in (*mounts[path], str(path))), *emptied]


def _links_to(path: Path, budget: int = _MAX_LINKS) -> Iterator[Path]:
    """Each link that is followed on the way to `path`."""
    for step in (*path.parents[::-1], path) if budget and real(path) != path else ():
        if step.is_symlink():
            link = real(step.parent) / step.name
            yield link
            yield from _links_to(link.parent / os.readlink(link), budget - 1)
