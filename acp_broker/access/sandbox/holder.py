"""The first process in a sandbox. It keeps the sandbox's namespaces alive, and all in them ends when it does.

It lays a private layer over each cache, opens the ports that the broker serves on the sandbox's loopback, and hands
them over. From then on it answers each byte with whether any other process is alive in the sandbox.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import ctypes
import marshal
import os
import struct

FOLDER = "/run/acp-broker"
"""Where it sees its own files, until it has read them."""
MS_BIND, MNT_DETACH = 4096, 2


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    os.chdir(FOLDER)
    with open("order", "rb") as file:
        order = marshal.load(file)
    for number, (path, is_needed) in enumerate(order["caches"]):
        target, upper, work = os.fsencode(path), b"layers/%d/upper" % number, b"layers/%d/work" % number
        os.makedirs(upper)
        os.mkdir(work)
        lower = os.open(target, os.O_PATH)
        # Without `volatile`, the end of the sandbox would sync the whole file system.
        options = b"lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s,userxattr,volatile" % (lower, upper, work)
        if libc.mount(b"overlay", target, b"overlay", 0, options) != 0 and not is_needed:
            libc.mount(upper, target, None, MS_BIND, None)
        os.close(lower)
    libc.mount(b"devpts", b"/dev/pts", b"devpts", 0, b"newinstance,ptmxmode=0666,mode=620")
    listeners = []
    for port in order["ports"]:
        listeners.append(listener := _socket.socket())
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
    broker = _socket.socket(_socket.AF_UNIX)
    broker.connect("holder")
    os.chdir("/")
    if libc.umount2(FOLDER.encode(), MNT_DETACH) != 0:
        raise OSError(ctypes.get_errno(), "could not put the broker's socket out of reach")
    descriptors = b"".join(struct.pack("i", listener.fileno()) for listener in listeners)
    broker.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)] if listeners else [])
    # The first process gets no signal that it has no handler for, so `pkill python` cannot end the sandbox.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while broker.recv(1):
        broker.send(b"y" if sum(map(str.isdigit, os.listdir("/proc"))) > 1 else b"n")


if __name__ == "__main__":
    main()
