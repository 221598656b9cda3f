"""What a copy holds that is not merged and may be missed: naming it, and moving it to the run's folder."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from acp_broker.runs.workspace.files import delete_folder
from acp_broker.runs.workspace.ignored import Generated
from acp_broker.runs.workspace.own_git import has_own_objects
from acp_broker.runs.workspace.tree import EMPTY, Stamps, Tree, split

AGENTS_GIT = "git"
"""In a run's folder: the git folder of its copy, if the agent stored anything there."""
EXPIRING = "left-behind"
"""Ignored files that commands made, which go with the transcript."""
KEPT = "kept"
"""Whatever else, which stays."""


def worth_naming(ignored: Iterable[str], copy: Path, source: Tree, now: Tree) -> list[str]:
    """A folder of dependencies or build output is one entry that ends in a slash."""
    generated, present = Generated(now), Stamps(now)
    made = (path for path in ignored if present.of(path) is not None and not generated.is_cache(path))
    repositories = (
        f"{folder}.git"
        for folder, listing in now.items()
        if folder and listing[4] and (not source.get(folder, EMPTY)[4] or has_own_objects(copy / folder / ".git"))
    )
    return sorted({generated.top_of(split(path)[0]) or path for path in (*made, *repositories)})


def set_aside(copy: Path, names: Iterable[str], lasting: Iterable[str], run_folder: Path) -> None:
    lasting = set(lasting)
    # Dependencies and builds can be made again, and the next run needs them.
    for name in (name for name in sorted({*names, *lasting}) if not name.endswith("/")):
        target = run_folder / (KEPT if name in lasting or name.endswith("/.git") else EXPIRING) / name
        with suppress(OSError):
            target.parent.mkdir(parents=True, exist_ok=True)
            (copy / name).rename(target)
    if has_own_objects(copy / ".git"):
        delete_folder(run_folder / AGENTS_GIT)
        (copy / ".git").rename(run_folder / AGENTS_GIT)
