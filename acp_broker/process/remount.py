"""Make a read-only mount writable in another process's namespace. It is a script, since threads cannot join one.

remount.py PID FOLDER
"""

import ctypes
import os
import sys

MS_REMOUNT, MS_BIND, MS_RELATIME = 32, 4096, 1 << 21


def main() -> None:
    libc, (pid, folder) = ctypes.CDLL(None, use_errno=True), sys.argv[1:]
    for namespace in [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")]:
        if libc.setns(namespace, 0) != 0:
            sys.exit(os.strerror(ctypes.get_errno()))
    # The mount's other flags are locked, and must be given again.
    flags = os.statvfs(folder).f_flag
    kept = flags & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME)
    kept |= MS_RELATIME if flags & os.ST_RELATIME else 0
    if libc.mount(None, os.fsencode(folder), None, MS_REMOUNT | MS_BIND | kept, None) != 0:
        sys.exit(os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    main()
