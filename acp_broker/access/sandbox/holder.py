"""The first process in a sandbox. It keeps the sandbox's namespaces alive, and all in them ends when it does.

It lays a private layer over each cache, opens the ports that the broker serves on the sandbox's loopback, and hands
them over. From then on it takes one byte at a time:

    ?    answers y or n: whether any other process is alive in the sandbox
    p    pauses those processes, and answers y or n: whether all of them stand still
    r    lets them run again
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import struct
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ctypes import CDLL

FOLDER = "/run/acp-broker"
"""Where it sees its own files, until it has read them."""
MS_BIND, MNT_DETACH = 4096, 2
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
PAUSE_PATIENCE = 1


def running_threads() -> list[int]:
    found = []
    for process in filter(str.isdigit, os.listdir("/proc")):
        try:
            for thread in os.listdir(f"/proc/{process}/task") if process != "1" else ():
                with open(f"/proc/{process}/task/{thread}/status", "rb") as file:
                    status = dict(line.split(b":", 1) for line in file)
                is_ours = int(status[b"TracerPid"]) == _thread.get_native_id()
                # A parent in vfork stays in D until its child, which is paused, goes on.
                if status[b"State"].split()[0] not in (b"ZXtD" if is_ours else b"ZX"):
                    found.append(int(thread))
        except OSError:
            found.append(0)  # it has just ended, and may have forked first
    return found


def pause(libc: "CDLL", broker: _socket.socket, over: _thread.LockType) -> None:
    """As a debugger does, which no signal undoes and no parent notices. They go on when this thread ends."""
    give_up, has_answered = time.monotonic() + PAUSE_PATIENCE, False
    while not over.acquire(timeout=0.001):
        for thread in (running := running_threads()):
            libc.ptrace(PTRACE_SEIZE, thread, None, None)
            libc.ptrace(PTRACE_INTERRUPT, thread, None, None)
        if not has_answered and (not running or time.monotonic() > give_up):
            has_answered = bool(broker.send(b"n" if running else b"y"))


def main() -> None:
    import ctypes  # the broker imports this file, and would wait for it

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
    while request := broker.recv(1):
        if request == b"?":
            broker.send(b"y" if sum(map(str.isdigit, os.listdir("/proc"))) > 1 else b"n")
        elif request == b"p":
            # Only the first process of a process table sees nothing but the sandbox's.
            assert os.getpid() == 1
            (over := _thread.allocate_lock()).acquire()
            _thread.start_new_thread(pause, (libc, broker, over))
        else:
            over.release()


if __name__ == "__main__":
    main()
