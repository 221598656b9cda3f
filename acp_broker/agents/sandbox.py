"""Confining a launch with bubblewrap: all is read-only but the workspace, a private folder and the agent's state."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import paths_of
from acp_broker.agents.needs import Needs
from acp_broker.process.launch import Launch

MEND = "Install bubblewrap (`apt install bubblewrap`), on a Linux that allows user namespaces."

_BASE = "--die-with-parent --unshare-pid --unshare-ipc --ro-bind / / --dev /dev --proc /proc --cap-drop ALL"
# Sockets live here, and a read-only mount does not stop a connection to one.
_EMPTIED = (Path("/tmp"), Path("/run"))
_PROJECT_SETTINGS = (".git", ".claude", ".codex", ".gemini", ".opencode", ".agents", ".mcp.json", "opencode.json")
# Ctrl-C on a terminal goes to bubblewrap too, which would take the agent down with it.
_IGNORING_CTRL_C = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"]


def fault() -> str | None:
    """Why bubblewrap cannot be used here, if it cannot."""
    program = shutil.which("bwrap")
    return _try(program) if program else "bwrap is not on PATH"


@cache
def _try(program: str) -> str | None:
    done = subprocess.run([program, *_BASE.split(), "true"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return (done.stderr.strip() or "bwrap failed") if done.returncode else None


def confine(launch: Launch, agent: Agent, needs: Needs, *, is_agent: bool = True) -> Launch:
    """`launch` needs a scratch folder. A command that is not the agent itself gets none of the agent's state."""
    assert launch.scratch
    words = [str(shutil.which("bwrap")), *_BASE.split()]
    if os.geteuid() == 0:
        # Root needs it to map itself into a nested sandbox, such as Codex's.
        words += ["--cap-add", "CAP_SETFCAP"]
    words += _each("--tmpfs", filter(Path.is_dir, _EMPTIED), repeat=1)
    words += _each("--ro-bind-try", _still_needed(launch, needs))
    # Later mounts cover earlier ones, so outer paths go first.
    for path, option in sorted(_mounts(agent, needs, Path(launch.scratch), is_agent=is_agent).items()):
        words += _each(option, [path], repeat=1 if option == "--tmpfs" else 2)
    words += ["--chdir", launch.cwd, "--"]
    if is_agent and agent.adapter.terminal:
        words = [*_IGNORING_CTRL_C, *words, "env", "--default-signal=INT"]
    return launch._replace(argv=[*words, *launch.argv], env={**launch.env, "TMPDIR": f"{launch.scratch}/tmp"})


def _mounts(agent: Agent, needs: Needs, scratch: Path, *, is_agent: bool) -> dict[Path, str]:
    own = agent.adapter.sandbox
    own_state = paths_of(agent, own.writable) if is_agent else []
    writable = [_ensure(folder, "") for folder in own_state]
    settings = [_ensure(folder, name) for folder in own_state for name in own.read_only]
    settings += (folder / name for folder in own_state for name in own.read_only_if_present)
    if needs.access != "read":
        writable.append(needs.workspace)
        settings += (needs.workspace / name for name in _PROJECT_SETTINGS)
    mounts = dict.fromkeys(map(_real, (needs.root, *needs.reachable)), "--ro-bind-try")
    mounts |= dict.fromkeys(map(_real, (*writable, scratch)), "--bind")
    mounts |= dict.fromkeys(map(_real, (needs.state_folder, scratch.parent)), "--tmpfs")
    for path in map(_real, settings):
        # A link among the settings may lead anywhere, and mounting a hidden path would bring it into sight.
        if next((mounts[above] for above in (path, *path.parents) if above in mounts), None) == "--bind":
            mounts[path] = "--ro-bind-try"
    return mounts


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def _still_needed(launch: Launch, needs: Needs) -> set[Path]:
    """The parts of the emptied folders that hold the project, the home or a program."""
    named = [
        *map(str, (needs.root, *needs.reachable)),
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
