"""Making a folder hold what a checkout holds, by changing only what differs."""

import marshal
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from acp_broker.runs.workspace import copying
from acp_broker.runs.workspace.copying import Copied, Job
from acp_broker.runs.workspace.files import MAX_FILE_BYTES, Unmeasurable, delete_folder
from acp_broker.runs.workspace.git import in_batches
from acp_broker.runs.workspace.ignored import Generated
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.tree import Stamps, Tree, split

_FILES_WORTH_A_PROCESS = 1000
_MAX_PROCESSES = 4


def mirror(checkout: Path, source: Tree, copy: Path, own: Tree, paths: Collection[str], contents: Path) -> Copied:
    """Of the files that the two have by `source` and `own`, only `paths` differ."""
    wanted, present, by_folder = Stamps(source), Stamps(own), defaultdict(list)
    for folder in own.keys() - source.keys():
        delete_folder(copy / folder)
    for path in paths:
        folder, name = split(path)
        if present.of(path) is not None and folder in source:
            _remove(copy / path)
        if wanted.of(path) is not None:
            by_folder[folder].append(name)
    for folder in sorted(source.keys() - own.keys()):
        os.makedirs(f"{copy}/{folder}", exist_ok=True)
    generated = Generated(source)
    tops = set(filter(None, map(generated.top_of, by_folder)))
    tracked = _tracked_in(checkout, tops)
    folders = []
    for folder, names in sorted(by_folder.items()):
        made = {name for name in names if folder + name not in tracked} if generated.top_of(folder) else set()
        folders += [(folder, list(made), True), (folder, [name for name in names if name not in made], False)]
    folders = [each for each in folders if each[1]]
    job = Job(str(checkout), _spellings(checkout, tops), str(copy), str(contents), MAX_FILE_BYTES, folders)
    count = min(len(paths) // _FILES_WORTH_A_PROCESS, os.cpu_count() or 1, _MAX_PROCESSES)
    if not count:
        return copying.copy_files(job)
    with ThreadPoolExecutor(count) as threads:
        parts = list(threads.map(_apart, (job._replace(folders=folders[start::count]) for start in range(count))))
    return Copied(
        {path: kept for part in parts for path, kept in part.kept.items()},
        [path for part in parts for path in part.relocated],
        [path for part in parts for path in part.unreadable],
    )


def _tracked_in(checkout: Path, folders: Collection[str]) -> set[str]:
    """A build may stand among the sources."""
    git = Repository(checkout).with_env(GIT_LITERAL_PATHSPECS="1")
    return {path for batch in in_batches(folders) for path in git.fields("ls-files", "--", *batch)}


def _spellings(checkout: Path, environments: Collection[str]) -> list[str]:
    """A virtual environment knows the way by which it was reached when it was made."""
    found = {str(checkout)}
    for top in environments:
        with suppress(OSError):
            script = (checkout / top / "bin/activate").read_text(errors="surrogateescape")
            named = re.findall(rf"""(/[^'"\n=]*)/{re.escape(top[:-1])}\b""", script)
            found.update(each for each in named if Path(os.path.realpath(each)) == checkout)
    return sorted(found, key=len, reverse=True)


def _apart(job: Job) -> Copied:
    argv = [sys.executable, "-I", "-S", copying.__file__]
    done = subprocess.run(argv, input=marshal.dumps(tuple(job)), capture_output=True, start_new_session=True)
    if done.returncode:
        raise Unmeasurable(done.stderr.decode(errors="replace").strip() or f"copying ended with {done.returncode}")
    return Copied(*marshal.loads(done.stdout))


def _remove(file: Path) -> None:
    try:
        file.unlink(missing_ok=True)
    except PermissionError:
        file.parent.chmod(0o755)
        file.unlink()
