"""Who asks for a run, and the most that they may ask for. Rights only narrow on the way down."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, get_args

from acp_broker.access.decision import decide
from acp_broker.access.globs import Rule, absolute, check_glob, for_a_copy
from acp_broker.access.hosts import check_host, covers_host
from acp_broker.access.paths import names_settings
from acp_broker.access.rights import Rights
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.events import Action
from acp_broker.contract.folders import cache_folder, state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Access, Task, TaskSettings
from acp_broker.process.ancestry import enclosing_run_folder
from acp_broker.process.launch import TREE_VARIABLE
from acp_broker.runs.workspace.measure import checkout_root
from acp_broker.testing.stand_ins import surroundings

PathLike = str | os.PathLike[str]
INHERITED_RIGHTS = ("allow_commands", "allow_paths", "allow_hosts")
_LEVELS: tuple[Access, ...] = get_args(Access)


class Ceiling(NamedTuple):
    access: Access
    allow_commands: Sequence[str]
    roots: Sequence[Path] | None = None
    mcp_servers: Sequence[str] | None = None
    allow_paths: Sequence[Path] = ()
    allow_hosts: Sequence[str] = ()
    protect: Sequence[str] = ()
    hide: Sequence[str] = ()

    def contains(self, path: Path) -> bool:
        return self.roots is None or any(path.resolve().is_relative_to(root) for root in self.roots)

    def reaches(self, access: Access) -> bool:
        return _LEVELS.index(access) <= _LEVELS.index(self.access)

    def covers(self, pattern: str) -> bool:
        from acp_broker.access.patterns import pattern_covers

        return self.access == "full" or any(pattern_covers(wide, pattern) for wide in self.allow_commands)

    def allows(self, action: Action, workspace: Path, servers: Sequence[str] = ()) -> bool:
        """With no sandbox."""
        servers = servers if self.mcp_servers is None else self.mcp_servers
        rights = self._rights(workspace)._replace(allow_commands=tuple(self.allow_commands), mcp_servers=tuple(servers))
        return decide(action, rights) is None

    def admits(self, task: Task) -> bool:
        """Whether a task that is already settled has no right that this lacks."""
        workspace = Path(task.cwd or "")
        within = self._within(task, workspace)
        return all(within[field] == getattr(task, field) for field in within.keys() - {"mcp_servers"})

    def bound(self, task: Task, asked: set[str], workspace: Path) -> Task:
        """What was asked for past the ceiling is refused. What came from defaults is cut down to it."""
        for path in (workspace, *(workspace / os.path.expanduser(name) for name in task.files)):
            if not self.contains(path):
                roots = ", ".join(map(str, self.roots or ()))
                raise Refused(f"{'cwd' if path is workspace else 'files'}: {path} is outside the caller's {roots}")
        within = self._within(task, workspace)
        for field, value in within.items():
            if field in asked - {"protect", "hide"} and value != getattr(task, field):
                has = getattr(self, field)
                raise Refused(f"{field}: {getattr(task, field)} is more than the caller has: {_shown(has)}")
        if within["access"] == "full" and (self.protect or self.hide):
            raise Refused("access: the caller has `protect` or `hide`, which nothing can hold under `full`")
        if self.access != "full":
            self._check_place(task.files, workspace, is_writer=within["access"] != "read")
        return task.model_copy(update=within)

    def check_unconfined(self, field: str, command: str, workspace: Path) -> None:
        if not self.allows(Action("execute", field, command), workspace):
            raise Refused(f"{field}: the caller may not run {command!r}, only {list(self.allow_commands)}")

    def _within(self, task: Task, workspace: Path) -> dict[str, Any]:
        is_full, boundary = self.access == "full", self._rights(workspace).boundary
        # A task may start anywhere below a root, and what is guarded from the root stays so.
        guarded = {
            field: [absolute(glob, base) for glob in getattr(self, field) for base in self._bases(workspace)]
            for field in ("protect", "hide")
        }
        return {
            "access": task.access if self.reaches(task.access) else self.access,
            "allow_commands": list(filter(self.covers, task.allow_commands)),
            "allow_paths": [path for path in task.allow_paths if is_full or boundary.may_read(path)],
            "allow_hosts": [host for host in task.allow_hosts if is_full or covers_host(self.allow_hosts, host)],
            "mcp_servers": [name for name in task.mcp_servers if self.mcp_servers is None or name in self.mcp_servers],
            **{field: list(dict.fromkeys([*getattr(task, field), *globs])) for field, globs in guarded.items()},
        }

    def _check_place(self, files: Sequence[str], workspace: Path, *, is_writer: bool) -> None:
        """Protection must not depend on where the workspace starts."""
        base = self._bases(workspace)[-1]
        boundary = self._rights(base).boundary
        for path in (workspace, *(workspace / os.path.expanduser(name) for name in files)):
            is_concealed = path.is_relative_to(base) and not boundary.may_read(str(path))
            if is_concealed or boundary.hides(str(path)):
                raise Refused(f"{'cwd' if path is workspace else 'files'}: {path} is hidden from the caller")
        top = base if self.roots else (checkout_root(workspace) or Path("/"))
        if is_writer and any(map(names_settings, workspace.relative_to(top).parts)):
            raise Refused(f"cwd: {workspace} is git's or an agent's own, which the caller may not change")

    def _bases(self, workspace: Path) -> list[Path]:
        """Innermost first."""
        return sorted((root for root in self.roots or () if workspace.is_relative_to(root)), reverse=True) or [
            workspace
        ]

    def _rights(self, workspace: Path) -> Rights:
        hide, protect = (
            tuple(Rule(absolute(glob, base)) for glob in globs for base in self._bases(workspace))
            for globs in (self.hide, self.protect)
        )
        paths, hosts = tuple(self.allow_paths), tuple(self.allow_hosts)
        return Rights(
            self.access,
            workspace,
            allow_hosts=hosts,
            allow_paths=paths,
            hide=hide,
            protect=protect,
            project=tuple(self.roots or ()),
            private=(state_folder(), cache_folder() / "private"),
        )


def _shown(value: object) -> object:
    return list(map(str, value)) if isinstance(value, list | tuple) else value


class Caller(NamedTuple):
    ceilings: tuple[Ceiling, ...] = ()
    is_model: bool = False
    can_ask: bool = False
    """Whether a person is there to answer questions."""
    is_enclosed: bool = False
    folder: Path | None = None
    parent: str | None = None
    parent_folder: Path | None = None
    depth: int = 0
    max_depth: int | None = None
    deadline: float | None = None

    @property
    def seconds_left(self) -> float:
        return float("inf") if self.deadline is None else self.deadline - time.time()


def check_rights(settings: TaskSettings) -> None:
    checks = {"allow_hosts": check_host, "protect": check_glob, "hide": check_glob}
    if settings.allow_commands:
        from acp_broker.access.patterns import check_pattern

        checks["allow_commands"] = check_pattern
    for field, check in checks.items():
        for pattern in getattr(settings, field):
            try:
                check(pattern)
            except ValueError as error:
                raise InvalidInput(f"{field}: {error}") from None


def caller_in(run: Run, task: Task, max_depth: int) -> Caller:
    """The caller that a run's agent is."""
    workspace = Path(run.workspace.path)
    paths = list(map(Path, task.allow_paths))
    protect, hide = (for_a_copy(globs, Path(task.cwd or workspace), workspace) for globs in (task.protect, task.hide))
    ceiling = Ceiling(
        task.access, task.allow_commands, [workspace], task.mcp_servers, paths, task.allow_hosts, protect, hide
    )
    return Caller(
        (ceiling,),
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


def ceiling_of(config: Config, roots: Sequence[PathLike] | None = None, **given: Any) -> Ceiling:
    """What is not given is `edit`, the config's own commands, paths and hosts, and any folder."""
    if any(isinstance(value, str) for name, value in {**given, "roots": roots}.items() if name != "access"):
        raise InvalidInput("allow_commands, allow_paths, allow_hosts, protect, hide and roots should be lists")
    fields = {name: getattr(config.defaults, name) for name in INHERITED_RIGHTS} if config.defaults else {}
    fields |= {name: value if name == "access" else list(value) for name, value in given.items() if value is not None}
    checked = parse(TaskSettings, fields)
    check_rights(checked)
    folders = None if roots is None else list(map(_resolved, roots))
    paths = list(map(_resolved, checked.allow_paths))
    return Ceiling(
        checked.access, checked.allow_commands, folders, None, paths, checked.allow_hosts, checked.protect, checked.hide
    )


def _resolved(path: PathLike) -> Path:
    return Path(os.path.expanduser(path)).resolve()
