"""Running an agent's own process under bubblewrap, where nothing else holds it or the user wants it so."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from acp_broker.access.paths import names_settings, real
from acp_broker.access.sandbox import bubblewrap
from acp_broker.access.sandbox.guarded import GuardedPaths
from acp_broker.access.sandbox.mounts import guarding, in_order
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import paths_of
from acp_broker.agents.fit import Fit
from acp_broker.agents.needs import Needs
from acp_broker.process.ancestry import RUN_LINK
from acp_broker.process.launch import Launch

_DISK = "--die-with-parent --unshare-pid --unshare-ipc --ro-bind / / --dev /dev --proc /proc --cap-drop ALL"
_PROJECT = "--unshare-user --dev-bind / / --cap-drop ALL"
# Sockets live here, and a read-only mount does not stop a connection to one.
_EMPTIED = (Path("/tmp"), Path("/run"))
# Ctrl-C on a terminal goes to bubblewrap too, which would take the agent down with it.
_IGNORING_CTRL_C = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"]


class Enclosed(NamedTuple):
    guarded: GuardedPaths
    stand_ins: list[Path]
    """Empty settings that are there only to be mounted on."""
    scratch: Path
    locked: Path | None = None
    """The project, where it is read-only just because the agent might not ask."""

    def belong_to(self, run_folder: Path) -> None:
        (self.scratch / "run").symlink_to(run_folder)

    def unlocking_command(self) -> list[str]:
        pid = json.loads((self.scratch / "enclosure").read_bytes())["child-pid"]
        script = Path(__file__).parents[1] / "process/remount.py"
        return [sys.executable, "-I", "-S", str(script), str(pid), str(self.locked)]


def enclose(launch: Launch, agent: Agent, needs: Needs, fit: Fit, *, is_agent: bool = True) -> tuple[Launch, Enclosed]:
    """`launch` needs a scratch folder. A command that is not the agent itself gets none of the agent's state."""
    assert launch.scratch
    boundary, scratch = fit.rights.boundary, Path(launch.scratch)
    enclosed = Enclosed(GuardedPaths(boundary), [], scratch)
    enclosed.guarded.adopt()
    protected = enclosed.guarded.protected
    if fit.enclosure == "project":
        words = [*_PROJECT.split(), "--info-fd", "3", "--setenv", RUN_LINK, str(scratch / "run")]
        prefix = ["/bin/sh", "-c", 'exec "$@" 3>"$0"', str(scratch / "enclosure")]
        if needs.access == "read":
            words += _with_project_read_only(launch, needs)
            enclosed = enclosed._replace(locked=real(needs.root))
        else:
            words += _each("--ro-bind", (each for each in needs.origins if not needs.root.is_relative_to(each)))
        # Settings are left to the agent's requests, since an allowed `git commit` runs in here too.
        protected = [path for path in protected if boundary.guards(str(path))]
    else:
        empty = paths_of(agent, agent.adapter.sandbox.never_left_empty if is_agent else ())
        enclosed = enclosed._replace(stand_ins=[path for path in empty if not path.exists()])
        words, prefix = _with_disk_read_only(launch, agent, needs, is_agent=is_agent), []
        launch = launch._replace(env={**launch.env, "TMPDIR": f"{scratch}/tmp"})
    # With our shell, each command gets these mounts afresh.
    if fit.commands is None:
        words += in_order(guarding(boundary.root, protected, enclosed.guarded.hidden))
    words = [*prefix, bubblewrap.program(), *words, "--chdir", launch.cwd, "--"]
    if is_agent and agent.adapter.terminal:
        words = [*_IGNORING_CTRL_C, *words, "env", "--default-signal=INT"]
    return launch._replace(argv=[*words, *launch.argv]), enclosed


def _with_project_read_only(launch: Launch, needs: Needs) -> list[str]:
    roots = list(map(real, (needs.root, *needs.origins)))
    home = real(launch.env.get("HOME") or Path.home())
    # Where the project holds the home, the agent still keeps its state there.
    state = [*home.glob(".*"), Path("/tmp")] if home.is_relative_to(roots[0]) else []
    own = [path for path in state if path.is_dir() and not path.is_symlink() and path.name != ".git"]
    return [*_each("--ro-bind", roots), *_each("--bind", own)]


def _with_disk_read_only(launch: Launch, agent: Agent, needs: Needs, *, is_agent: bool) -> list[str]:
    assert launch.scratch
    words = _DISK.split()
    if os.geteuid() == 0:
        # Root needs it to map itself into a nested sandbox.
        words += ["--cap-add", "CAP_SETFCAP"]
    words += _each("--tmpfs", filter(Path.is_dir, _EMPTIED), repeat=1)
    words += _each("--ro-bind-try", _still_needed(launch, needs))
    # Later mounts cover earlier ones, so outer paths go first.
    for path, option in sorted(_mounts(agent, needs, Path(launch.scratch), is_agent=is_agent).items()):
        words += _each(option, [path], repeat=1 if option == "--tmpfs" else 2)
    return words


def _mounts(agent: Agent, needs: Needs, scratch: Path, *, is_agent: bool) -> dict[Path, str]:
    own = agent.adapter.sandbox
    own_state = paths_of(agent, own.writable) if is_agent else []
    writable = [_ensure(folder, "") for folder in own_state]
    settings = [_ensure(folder, name) for folder in own_state for name in own.read_only]
    settings += (folder / name for folder in own_state for name in own.read_only_if_present)
    if needs.access != "read":
        writable.append(needs.workspace)
        settings += (path for path in needs.workspace.iterdir() if names_settings(path.name))
    mounts = dict.fromkeys(map(real, _shown(needs)), "--ro-bind-try")
    mounts |= dict.fromkeys(map(real, (*writable, scratch)), "--bind")
    mounts |= dict.fromkeys(map(real, (needs.state_folder, scratch.parent)), "--tmpfs")
    for path in map(real, settings):
        # A link among the settings may lead anywhere, and mounting a hidden path would bring it into sight.
        if next((mounts[above] for above in (path, *path.parents) if above in mounts), None) == "--bind":
            mounts[path] = "--ro-bind-try"
    return mounts


def _shown(needs: Needs) -> list[Path]:
    return [needs.root, *needs.origins, *needs.borrowed_objects, *needs.reachable, *needs.allow_paths]


def _still_needed(launch: Launch, needs: Needs) -> set[Path]:
    """The parts of the emptied folders that hold the project, the home or a program."""
    named = [
        *map(str, _shown(needs)),
        sys.prefix,
        __file__,
        *launch.argv,
        *launch.env.get("PATH", "").split(":"),
    ]
    named += (word for server in needs.mcp_servers.values() for word in server.command or ())
    paths = [Path(os.path.realpath(name)) for name in (*named, launch.env.get("HOME", "")) if os.path.isabs(name)]
    needed = {Path(*path.parts[:3]) for path in paths if _EMPTIED[0] in path.parents}
    return needed | {path for path in (*paths, Path("/etc/resolv.conf").resolve()) if _EMPTIED[1] in path.parents}


def _ensure(folder: Path, name: str) -> Path:
    """Only what exists can be mounted, and what is not mounted read-only the agent could create."""
    path = folder / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if name.endswith("/"):
        path.mkdir(exist_ok=True)
    elif not os.path.lexists(path):
        path.touch(mode=0o600)
        path.write_text("{}\n" if name.endswith(".json") else "")
    return path


def _each(option: str, paths: Iterable[Path], repeat: int = 2) -> Iterator[str]:
    for path in paths:
        yield from (option, *[str(path)] * repeat)
