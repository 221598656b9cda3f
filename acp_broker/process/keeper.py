"""The keeper: a small process between the broker and one program, which ends everything that the program started.

It stops the tree when the program exits, when the broker shuts the control socket, or when the broker dies. On
Linux it is a subreaper, so every orphan becomes its child. It signals only its own unreaped children and their
process groups, whose ids cannot have been reused. Elsewhere it finds strays by a marker in their environment.

    broker -> keeper    the length of the order in 8 bytes, the order, marshalled, then notes that end in NUL
    notes               "-PATH" to remove it afterwards if empty; "@FOLDER" to stand in the run's folder, by which
                        a broker that starts inside the tree finds the run
    keeper -> broker    "failed ERRNO" or "exited CODE", then "clean", each on a line

It runs as a script and imports as little as it can, since every run waits for it.
"""

import _signal as signal  # type: ignore[import-not-found]
import marshal
import os
import select
import sys
import time

TERM_GRACE = 0.5
KILL_PATIENCE = 10
PARENT_POLL = 0.5
PR_SET_CHILD_SUBREAPER = 36


class Keeper:
    def __init__(self, control: int) -> None:
        self.control = control
        self.parent = os.getppid()
        self.program = 0
        self.program_ended = False
        self.told_to_stop = False
        self.unread = b""
        self.leftovers: list[bytes] = []
        self.wakeup, ringer = os.pipe()
        os.set_blocking(ringer, False)
        signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "told_to_stop", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += os.read(self.control, size - len(data)) or sys.exit(0)
        return data

    def report(self, line: str) -> None:
        try:  # noqa: SIM105 - contextlib is slow to import
            os.write(self.control, f"{line}\n".encode())
        except OSError:
            pass

    def start(self, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes) -> None:
        # Not posix_spawn: Pythons built for an old C library, such as conda's, have no `setsid` there.
        failure, failure_writer = os.pipe()
        self.program = os.fork()
        if self.program == 0:
            become(argv, env, cwd, failure_writer)
        os.close(failure_writer)
        if errno := os.read(failure, 16):
            self.report(f"failed {errno.decode()}")
            self.program_ended = True
        os.close(failure)
        # The broker must see the program's pipes end when the program's tree does.
        os.chdir("/")
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)

    def pause(self, seconds: float, *also: int) -> bool:
        """Sleep until a signal comes, and say whether one of `also` became readable."""
        poller = select.poll()
        for descriptor in (self.wakeup, *also):
            poller.register(descriptor, select.POLLIN)
        ready = dict(poller.poll(seconds * 1000))
        if ready.pop(self.wakeup, None):
            os.read(self.wakeup, 4096)
        return bool(ready)

    def reap(self) -> bool:
        """Collect dead children, and say whether any are left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.program and not self.program_ended:
                self.program_ended = True
                self.report(f"exited {os.waitstatus_to_exitcode(status)}")

    def watch(self) -> None:
        # A fork of the broker may keep the control socket open after the broker's death, so watch the parent too.
        while self.reap() and not (self.program_ended or self.told_to_stop) and os.getppid() == self.parent:
            if self.pause(PARENT_POLL, self.control):
                try:
                    self.take_notes()
                except OSError:
                    return

    def take_notes(self) -> None:
        data = os.read(self.control, 65536)
        self.told_to_stop |= not data
        *notes, self.unread = (self.unread + data).split(b"\0")
        for note in notes:
            (os.chdir if note.startswith(b"@") else self.leftovers.append)(note[1:])

    def children(self, is_subreaper: bool) -> set[int]:
        adopted = [int(name) for name in os.listdir("/proc") if name.isdigit()] if is_subreaper else []
        return set(filter(is_child, adopted)) | (set() if self.program_ended else {self.program})

    def sweep(self, is_subreaper: bool) -> None:
        began = time.monotonic()
        warned: set[int] = set()
        while self.reap() and (elapsed := time.monotonic() - began) < KILL_PATIENCE:
            for child in self.children(is_subreaper):
                if elapsed >= TERM_GRACE:
                    signal_child(child, signal.SIGKILL)
                elif child not in warned:
                    warned.add(child)
                    signal_child(child, signal.SIGTERM)
            self.pause(0.02)


def become(argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, failure_writer: int) -> None:
    try:
        os.chdir(cwd)
        os.setsid()
        if os.isatty(0):
            # A session's leader gets a terminal as its own by opening it. Only then does Ctrl-C reach it.
            os.dup2(os.open(os.ttyname(0), os.O_RDWR), 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(argv[0], argv, env)
    except OSError as error:
        os.write(failure_writer, str(error.errno).encode())
    finally:
        os._exit(127)


def is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def signal_child(pid: int, number: int) -> None:
    try:  # noqa: SIM105
        (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)
    except OSError:
        pass


def remove_if_empty(path: bytes) -> None:
    try:
        if os.path.isdir(path):
            os.rmdir(path)
        elif not os.lstat(path).st_size:
            os.unlink(path)
    except OSError:
        pass


def remove_folder(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    # What is left is shut or read-only, as Go's module cache and an overlay's own folder are.
    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            try:
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
            except OSError:
                pass
    shutil.rmtree(folder, ignore_errors=True)


def become_subreaper() -> bool:
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def main() -> None:
    control, pocket = map(int, sys.argv[1:])
    for descriptor in (control, pocket):
        os.set_inheritable(descriptor, False)
    keeper = Keeper(control)
    is_subreaper = become_subreaper()
    order = marshal.loads(keeper.receive(int.from_bytes(keeper.receive(8))))
    keeper.start(order["argv"], order["env"], order["cwd"])
    keeper.watch()
    keeper.sweep(is_subreaper)
    if not is_subreaper:
        sys.path += order["import_path"]
        from acp_broker.process.strays import kill_strays

        kill_strays(order["marker"])
    for path in keeper.leftovers:
        remove_if_empty(path)
    if order["scratch"]:
        remove_folder(order["scratch"])
    keeper.report("clean")
    os._exit(0)


if __name__ == "__main__":
    main()
