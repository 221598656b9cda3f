"""Which paths a run may read and change, judged by where they really lead."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from acp_broker.access.globs import Globs, Rule
from acp_broker.access.rights import Rights

if TYPE_CHECKING:
    from acp_broker.access.toolchains import Toolchains

_MAX_PATH = 4096  # no system opens a longer one, and resolving takes quadratic time
_MAX_SETTINGS = 200
_MAX_DEPTH = 200
_MAX_SEARCHED = 200_000
_BROKERS_PROGRAMS = ("git", "bwrap", "nsenter", "bash")
_SETTINGS = re.compile(
    r"\.(git|claude|codex|gemini|opencode|hermes|agents|copilot|cursor|qwen|kimi|kiro|factory|junie|qoder|iflow|trae)"
    r"|\.(mcp|claude)\.json|opencode\.jsonc?|\.aider.*",
    re.S | re.I,
)


class Boundary:
    def __init__(self, rights: Rights) -> None:
        self.rights = rights
        self.workspace = os.path.abspath(rights.workspace)
        self.root = real(rights.workspace)
        self.hide = Globs(rights.hide, (self.root, *rights.originals))

    @cached_property
    def protect(self) -> Globs:
        from glob import escape

        programs = (Rule(escape(str(path))) for path in self._run_unconfined())
        return Globs((*self.rights.protect, *programs), [self.root])

    @cached_property
    def toolchains(self) -> "Toolchains":
        from acp_broker.access.toolchains import Toolchains

        return Toolchains({**os.environ, **dict(self.rights.env)}, (self.root, *self.rights.project))

    @cached_property
    def checkouts(self) -> dict[Path, Path]:
        """The project's, each with its git folder, which for a linked worktree or a submodule is outside it."""
        found = {}
        for checkout in (self.root, *self.rights.project):
            folder = checkout / ".git"
            with suppress(OSError, ValueError):
                if folder.is_file():
                    folder = checkout / folder.read_text().removeprefix("gitdir:").strip()
                if (folder / "HEAD").is_file():
                    found[checkout] = real(folder)
        return found

    @cached_property
    def git_folders(self) -> list[Path]:
        found = list(self.checkouts.values())
        for folder in self.checkouts.values():
            with suppress(OSError, ValueError):
                found.append(real(folder / (folder / "commondir").read_text().strip()))
        return [folder for folder in dict.fromkeys(found) if (folder / "HEAD").is_file()]

    @cached_property
    def visible(self) -> list[Path]:
        """All that may be read, but for what `concealed` and `hide` take out of it."""
        tools, rights = self.toolchains, self.rights
        # They were resolved when the task was taken. One that is a link by now may be a command's doing.
        allowed = (path for path in rights.allow_paths if real(path) == path)
        given = (self.root, *rights.project, *self.git_folders, *rights.borrowed_objects, *allowed)
        return [*given, *tools.folders, *tools.package_stores, *tools.caches]

    @cached_property
    def concealed(self) -> list[Path]:
        """Credentials and the broker's own folders. What `visible` names inside them stays readable."""
        named = self.rights.allow_paths
        return [path for path in (*self.toolchains.credentials, *map(real, self.rights.private)) if path not in named]

    @cached_property
    def settings(self) -> list[Path]:
        """Files that tools need and that may hold a token, which commands see without it."""
        found, waiting = list(map(real, self.toolchains.settings)), list(self.git_folders)
        while waiting and len(found) < _MAX_SETTINGS:
            folder = waiting.pop()
            if is_repository := (folder / "HEAD").is_file():
                found.append(folder / "config")
            # Submodules, whose names may have several parts.
            inner = folder / "modules" if is_repository else folder
            waiting += (inner / name for name in list_folder(inner) if not (inner / name).is_symlink())
        return found

    @cached_property
    def with_secrets(self) -> list[Path]:
        return [file for file in self.settings if self.cleaned(file) is not None]

    def cleaned(self, file: Path) -> str | None:
        """What commands see in place of a file of settings, or None if it holds no secret."""
        from acp_broker.access.toolchains import without_secrets

        is_git_config = file.name == "config" and (file.parent / "HEAD").is_file()
        with suppress(OSError):
            if (is_git_config or file in self.settings) and file.is_file() and file not in self.rights.allow_paths:
                text = file.read_text(errors="replace")
                return None if (cleaned := without_secrets(text)) == text else cleaned
        return None

    def contains(self, path: str, cwd: str | None = None) -> bool:
        targets = self.targets(path, cwd)
        return bool(targets) and all(target.is_relative_to(self.root) for target in targets)

    def hides(self, path: str, cwd: str | None = None) -> bool:
        return any(self.hide.match(str(place)) for place in self._places(path, cwd))

    def may_read(self, path: str, cwd: str | None = None) -> bool:
        """A file's content, or a folder's names."""
        targets = self.targets(path, cwd)
        is_in_sight = bool(targets) and all(self.shows(each) and self.cleaned(each) is None for each in targets)
        return is_in_sight and not self.hides(path, cwd)

    def may_search(self, path: str, cwd: str | None = None) -> bool:
        """The content of all that is in or below it."""
        if not self.may_read(path, cwd):
            return False
        # Searches leave out git's folder, or look at the project as git has it.
        secret = [*self.concealed, *(file for file in self.with_secrets if not (file.parent / "HEAD").exists())]
        return not any(
            any(each.is_relative_to(target) for each in secret) or _holds(target, [self.hide])
            for target in self.targets(path, cwd)
        )

    def may_change(self, path: str, cwd: str | None = None) -> bool:
        """It and all below it, whatever the level."""
        if not self.contains(path, cwd) or self.guards(path, cwd) or self.is_setting(path, cwd):
            return False
        targets = self.targets(path, cwd)
        if not all(map(self.shows, targets)):
            return False
        return not any(_holds(target, [self.hide, self.protect], or_settings=True) for target in targets)

    def guards(self, path: str, cwd: str | None = None) -> bool:
        """Whether `protect` or `hide` keeps it from being changed."""
        return self.hides(path, cwd) or any(self.protect.match(str(place)) for place in self._places(path, cwd))

    def is_setting(self, path: str, cwd: str | None = None) -> bool:
        """Whether changing a contained path could touch the workspace folder itself, `.git` or an agent's settings."""
        written, places = Path(cwd or self.workspace, path), self._places(path, cwd)
        names = [name for place in places for name in os.path.relpath(place, self.root).split(os.sep)]
        if written.is_relative_to(self.workspace):
            names += written.relative_to(self.workspace).parts
        settings = [real(self.root / name) for name in list_folder(self.root) if names_settings(name)]
        return (
            any(map(names_settings, names))
            or not all(self.root in place.parents for place in places)
            or any(place.is_relative_to(target) for place in places for target in settings)
        )

    def shows(self, target: Path) -> bool:
        """For a path without links, the nearest folder above it that is visible or concealed decides."""
        return next((self._sight[above] for above in (target, *target.parents) if above in self._sight), False)

    @cached_property
    def _sight(self) -> dict[Path, bool]:
        return dict.fromkeys(map(real, self.visible), True) | dict.fromkeys(self.concealed, False) | {self.root: True}

    def targets(self, path: str, cwd: str | None = None) -> set[Path]:
        return _resolve(os.path.join(cwd or self.workspace, path))

    def _places(self, path: str, cwd: str | None) -> set[Path]:
        """A delete or a move acts on a link itself, a write on its target."""
        written = Path(cwd or self.workspace, path)
        return self.targets(path, cwd) | {folder / written.name for folder in _resolve(str(written.parent))}

    def _run_unconfined(self) -> Iterable[Path]:
        """Git's hooks and settings outside its folder, and what could stand in on PATH for the broker's programs."""
        # With it, git could take the workspace itself for a repository, and obey a `config` there.
        yield self.root / "HEAD"
        for checkout in self.checkouts:
            if self.root.is_relative_to(checkout):
                yield from _named_in_git_config(checkout)
        for folder in self.git_folders:
            yield from (real(hook) for hook in (folder / "hooks").glob("*") if hook.is_symlink())
        for folder in self.toolchains.search_path:
            if real(folder).is_relative_to(self.root):
                yield from (folder / name for name in _BROKERS_PROGRAMS)


def real(path: os.PathLike[str] | str) -> Path:
    """Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def readings(path: str) -> set[str]:
    """The kernel follows a link before the `..` after it; a shell's `cd` and many tools drop the pair first."""
    return {os.path.realpath(path), os.path.normpath(path)}


def list_folder(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def names_settings(name: str) -> bool:
    return _SETTINGS.fullmatch(name) is not None


def _named_in_git_config(checkout: Path) -> Iterable[Path]:
    """The folder of hooks, and the files that are included."""
    import subprocess

    argv = [
        "git",
        "config",
        "--includes",
        "--show-origin",
        "-z",
        "--get-regexp",
        r"^core\.hookspath$|^include.*\.path$",
    ]
    try:
        listed = subprocess.run(argv, cwd=checkout, stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return
    fields = os.fsdecode(listed).split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        base = checkout if key == "core.hookspath" else (checkout / origin.removeprefix("file:")).parent
        # Husky's own folder only calls the scripts beside it.
        if value and (path := real(base / os.path.expanduser(value.removesuffix("/_")))) != checkout:
            yield path


def _holds(folder: Path, rules: list[Globs], *, or_settings: bool = False) -> bool:
    """Whether anything below it matches. Where there is too much to look at, it may."""
    seen = 0
    for above, folders, files in os.walk(folder) if or_settings or any(rules) else ():
        for name in (*folders, *files):
            if (or_settings and names_settings(name)) or any(each.match(f"{above}/{name}") for each in rules):
                return True
        if (seen := seen + len(folders) + len(files)) > _MAX_SEARCHED:
            return True
    return False


def _resolve(path: str) -> set[Path]:
    """Every place that the path may mean; none if that cannot be told."""
    if len(path) > _MAX_PATH:
        return set()
    try:
        # Resolved twice: at a loop of links, `realpath` leaves the rest of the path unresolved.
        found = {real(reading) for reading in readings(path)}
    except (OSError, ValueError, RecursionError):
        return set()
    return found if all(len(each.parts) < _MAX_DEPTH for each in found) else set()
