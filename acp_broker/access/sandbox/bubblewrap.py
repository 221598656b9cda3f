"""Finding bubblewrap, and whether this machine lets it work."""

import shutil
import subprocess
import sys
from functools import cache

_NESTED = "--unshare-user --cap-drop ALL --dev-bind / / --dev /dev"
_OUTER = "--unshare-user --unshare-pid --as-pid-1 --unshare-net --dev-bind / / --proc /proc"
_TIME_LIMIT = 30


def program() -> str:
    return shutil.which("bwrap") or "bwrap"


def fault() -> str | None:
    """Why there can be no sandbox here, if there cannot."""
    if sys.platform != "linux":
        return "bubblewrap needs Linux"
    if missing := next((name for name in ("bwrap", "nsenter", "bash") if not shutil.which(name)), None):
        return f"{missing} is not on PATH"
    return _try(program())


def mend() -> str:
    if sys.platform != "linux":
        return "Use Claude or Codex, which have sandboxes of their own, or name commands in `allow_commands`."
    if "PATH" in (fault() or ""):
        return "Install bubblewrap, util-linux and bash (`apt install bubblewrap`)."
    return (
        "Allow user namespaces. On Ubuntu: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. In Docker: "
        "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
    )


@cache
def _try(bwrap: str) -> str | None:
    argv = [bwrap, *_OUTER.split(), bwrap, *_NESTED.split(), "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIME_LIMIT)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip().partition(". ")[0].rstrip(".") or "bwrap failed") if done.returncode else None
