"""Where a path really leads, relative to the workspace."""

import os
import re
from pathlib import Path

from acp_broker.access.rights import Rights

_MAX_PATH = 4096  # no system opens a longer one, and resolving takes quadratic time
_PROTECTED = re.compile(
    r"\.(git|claude|codex|gemini|opencode|hermes|agents|copilot|cursor|qwen|kimi|kiro|factory|junie|qoder|iflow|trae)"
    r"|\.(mcp|claude)\.json|opencode\.jsonc?|\.aider.*",
    re.S,
)


class Boundary:
    def __init__(self, rights: Rights) -> None:
        self.workspace = os.path.abspath(rights.workspace)
        self.root = Path(os.path.realpath(rights.workspace))

    def may_read(self, path: str, cwd: str | None = None) -> bool:
        """A file's content, or a folder's names."""
        return self.contains(path, cwd)

    def may_search(self, path: str, cwd: str | None = None) -> bool:
        """The content of all that is in or below it."""
        return self.contains(path, cwd)

    def may_change(self, path: str, cwd: str | None = None) -> bool:
        """It and all below it, whatever the level."""
        return self.contains(path, cwd) and not self.protects(os.path.join(cwd or self.workspace, path))

    def contains(self, path: str, cwd: str | None = None) -> bool:
        targets = _resolve(os.path.join(cwd or self.workspace, path))
        return bool(targets) and all(target.is_relative_to(self.root) for target in targets)

    def protects(self, path: str) -> bool:
        """Whether changing a contained path could touch the workspace folder itself, `.git` or an agent's settings."""
        written = Path(self.workspace, path)
        # A delete or a move acts on a link itself, a write on its target.
        places = _resolve(str(written)) | {folder / written.name for folder in _resolve(str(written.parent))}
        names = [name for place in places for name in os.path.relpath(place, self.root).split(os.sep)]
        if written.is_relative_to(self.workspace):
            names += written.relative_to(self.workspace).parts
        settings = [Path(os.path.realpath(self.root / name)) for name in list_folder(self.root) if _is_protected(name)]
        return (
            any(map(_is_protected, names))
            or not all(self.root in place.parents for place in places)
            or any(place.is_relative_to(target) for place in places for target in settings)
        )


def readings(path: str) -> set[str]:
    """The kernel follows a link before the `..` after it; a shell's `cd` and many tools drop the pair first."""
    return {os.path.realpath(path), os.path.normpath(path)}


def list_folder(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_protected(name: str) -> bool:
    return _PROTECTED.fullmatch(name.casefold()) is not None


def _resolve(path: str) -> set[Path]:
    """Every place that the path may mean; none if that cannot be told."""
    if len(path) > _MAX_PATH:
        return set()
    try:
        # Resolved twice: at a loop of links, `realpath` leaves the rest of the path unresolved.
        return {Path(os.path.realpath(reading)) for reading in readings(path)}
    except (OSError, ValueError, RecursionError):
        return set()
