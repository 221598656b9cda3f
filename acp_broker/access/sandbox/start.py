"""Starting a program so that its commands come to the broker. It needs no event loop, so a spare has its sandbox."""

import marshal
import os
import shlex
import shutil
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from acp_broker.access.hosts import ANY_HOST, local_ports
from acp_broker.access.paths import Boundary
from acp_broker.access.sandbox import bubblewrap, mounts
from acp_broker.access.sandbox.holder import FOLDER as HOLDERS_FOLDER
from acp_broker.process.launch import Kept, Launch
from acp_broker.support.addresses import listen_at

GUARD = "ACP_BROKER_GUARD"
"""Names `true` for a command that came through our shell. For any other it names a program that fails the run."""
MISSED = "--missed"
_PYTHON = os.path.realpath(sys.executable)


class Shell(NamedTuple):
    """Our stand-in for bash, and the sandbox behind it if there is one."""

    folder: Path
    boundary: Boundary
    listener: socket.socket
    holder_listener: socket.socket | None
    namespaces: tuple[str, ...] = ()
    """The options with which `nsenter` joins the holder."""

    @property
    def program(self) -> str:
        return str(self.folder / "bin/bash")


def add_shell(
    launch: Launch, kept: Kept, boundary: Boundary, *, confines: bool, is_enclosed: bool = False
) -> tuple[Launch, Shell]:
    """The launch, with the sandbox's holder started beside it. It needs a scratch folder."""
    assert launch.scratch
    folder = Path(launch.scratch)
    (folder / "bin").mkdir(exist_ok=True)
    # A copy, since the broker may be installed in the workspace.
    script = shutil.copy(Path(__file__).with_name("shell.py"), folder)
    words = shlex.join([_PYTHON, "-I", "-S", str(script), str(folder)])
    for name, arguments in (("bash", '"$@"'), ("missed", MISSED)):
        (folder / "bin" / name).write_text(f"#!/bin/sh\nexec {words} {arguments}\n")
        (folder / "bin" / name).chmod(0o700)
    launch = launch._replace(env={**launch.env, GUARD: str(folder / "bin/missed")})
    shell = Shell(folder, boundary, kept.own(listen_at(folder / "socket")), None)
    if not confines:
        return launch, shell
    has_own_network = ANY_HOST not in boundary.rights.allow_hosts
    # Inside another sandbox /proc cannot be mounted anew. That one has a process table of its own already.
    own = ["user", "ipc", *["net"] * has_own_network, *["pid"] * (not is_enclosed)]
    holder = shlex.join(_holder(folder, boundary, own))
    errors, info = (shlex.quote(str(folder / name)) for name in ("errors", "info"))
    argv = ["/bin/sh", "-c", f'{holder} </dev/null >/dev/null 2>{errors} 3>{info} &\nexec "$@"', "sh"]
    shell = shell._replace(
        holder_listener=kept.own(listen_at(folder / "holder/holder")),
        namespaces=tuple(f"--{name}" for name in (*own, "mount")),
    )
    return launch._replace(argv=[*argv, *launch.argv]), shell


def _holder(folder: Path, boundary: Boundary, namespaces: list[str]) -> list[str]:
    for name in ("holder", "shared", "writable"):
        (folder / name).mkdir()
    shutil.copy(Path(__file__).with_name("holder.py"), folder / "holder")
    order = {
        "caches": [(str(path), is_needed) for path, is_needed in mounts.layered_caches(boundary).items()],
        # The last is the proxy's, and takes any port that is left.
        "ports": [*local_ports(boundary.rights.allow_hosts), 0] if "net" in namespaces else [],
    }
    (folder / "holder/order").write_bytes(marshal.dumps(order))
    return [
        *(bubblewrap.program(), "--die-with-parent", "--clearenv", "--info-fd", "3", "--cap-add", "ALL"),
        *(f"--unshare-{name}" for name in namespaces),
        *(["--as-pid-1"] if "pid" in namespaces else []),
        *mounts.devices(),
        *mounts.whole_view(boundary, folder / "writable"),
        *("--proc", "/proc"),
        *("--bind", str(folder / "holder"), HOLDERS_FOLDER, "--ro-bind", str(folder / "shared"), str(mounts.SHARED)),
        *("--remount-ro", "/", "--chdir", "/", _PYTHON, "-I", "-S", f"{HOLDERS_FOLDER}/holder.py"),
    ]
