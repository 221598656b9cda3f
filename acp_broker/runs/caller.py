"""Who asks for a run, and the most that they may ask for. Rights only narrow on the way down."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, get_args

from acp_broker.access import Rights, check_pattern, decide, pattern_covers
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.events import Action
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Access, Task, TaskSettings
from acp_broker.process.ancestry import enclosing_run_folder
from acp_broker.process.launch import TREE_VARIABLE
from acp_broker.testing.stand_ins import surroundings

PathLike = str | os.PathLike[str]
_LEVELS: tuple[Access, ...] = get_args(Access)


class Ceiling(NamedTuple):
    access: Access
    allow_commands: Sequence[str]
    roots: Sequence[Path] | None = None
    mcp_servers: Sequence[str] | None = None

    def contains(self, path: Path) -> bool:
        return self.roots is None or any(path.resolve().is_relative_to(root) for root in self.roots)

    def reaches(self, access: Access) -> bool:
        return _LEVELS.index(access) <= _LEVELS.index(self.access)

    def covers(self, pattern: str) -> bool:
        return self.access == "full" or any(pattern_covers(wide, pattern) for wide in self.allow_commands)

    def allows(self, action: Action, workspace: Path, servers: Sequence[str] = ()) -> bool:
        servers = servers if self.mcp_servers is None else self.mcp_servers
        return decide(action, Rights(self.access, workspace, tuple(self.allow_commands), tuple(servers))) is None

    def bound(self, task: Task, asked: set[str], workspace: Path) -> Task:
        """What was asked for past the ceiling is refused. What came from defaults is cut down to it."""
        for path in (workspace, *(workspace / os.path.expanduser(name) for name in task.files)):
            if not self.contains(path):
                roots = ", ".join(map(str, self.roots or ()))
                raise Refused(f"{'cwd' if path is workspace else 'files'}: {path} is outside the caller's {roots}")
        within: dict[str, Any] = {
            "access": task.access if self.reaches(task.access) else self.access,
            "allow_commands": list(filter(self.covers, task.allow_commands)),
            "mcp_servers": [name for name in task.mcp_servers if self.mcp_servers is None or name in self.mcp_servers],
        }
        for field, value in within.items():
            if field in asked and value != getattr(task, field):
                raise Refused(f"{field}: {getattr(task, field)} is more than the caller has: {getattr(self, field)}")
        for field in asked & {"verify", "setup"}:
            command = getattr(task, field)
            if command and not self.allows(Action("execute", field, command), workspace):
                raise Refused(f"{field}: the caller may not run {command!r}, only {list(self.allow_commands)}")
        return task.model_copy(update=within)


class Caller(NamedTuple):
    ceilings: tuple[Ceiling, ...] = ()
    is_model: bool = False
    can_ask: bool = False
    """Whether a person is there to answer questions."""
    is_sandboxed: bool = False
    folder: Path | None = None
    parent: str | None = None
    parent_folder: Path | None = None
    depth: int = 0
    max_depth: int | None = None
    deadline: float | None = None

    @property
    def seconds_left(self) -> float:
        return float("inf") if self.deadline is None else self.deadline - time.time()


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        try:
            check_pattern(pattern)
        except ValueError as error:
            raise InvalidInput(f"allow_commands: {error}") from None


def caller_in(run: Run, task: Task, max_depth: int) -> Caller:
    """The caller that a run's agent is."""
    workspace = Path(run.workspace.path)
    return Caller(
        (Ceiling(task.access, task.allow_commands, [workspace], task.mcp_servers),),
        is_model=True,
        can_ask=bool(task.ask),
        folder=workspace,
        parent=run.id,
        parent_folder=Path(run.transcript).parent,
        depth=run.depth,
        max_depth=max_depth,
        deadline=time.time() + (run.activity.seconds_left if run.activity else task.timeout),
    )


def caller_of_process(pid: int) -> Caller:
    """A process inside a run is that run's agent, whatever it says of itself."""
    folder = enclosing_run_folder(pid)
    # A test in which only stubs can run is no child of the agent that runs the test suite.
    around_test = surroundings()
    if folder is None or str(folder) == around_test.run_folder:
        # A sandbox hides the ancestors, but leaves their marks.
        return Caller(depth=len(os.environ.get(TREE_VARIABLE, "").split()[around_test.depth :]))
    from acp_broker.runs.record.store import Store

    with closing(Store(folder.parent.parent)) as store:
        return caller_in(store.get(folder.name), store.task_of(folder.name), store.memo_of(folder.name).max_depth)


def ceiling_of(
    config: Config, access: Access | None, allow_commands: Sequence[str] | None, roots: Sequence[PathLike] | None
) -> Ceiling:
    """What is not given is `edit`, the config's own commands, and any folder."""
    given = {"access": access or "edit", **({} if allow_commands is None else {"allow_commands": list(allow_commands)})}
    checked = parse(
        TaskSettings, {"allow_commands": config.defaults.allow_commands if config.defaults else [], **given}
    )
    check_patterns(checked.allow_commands)
    if isinstance(roots, str) or isinstance(allow_commands, str):
        raise InvalidInput("allow_commands and roots should be lists")
    folders = None if roots is None else [Path(os.path.expanduser(root)).resolve() for root in roots]
    return Ceiling(checked.access, checked.allow_commands, folders)
