"""What steps act on: the client, the session, and the state of one turn or handshake request."""

import itertools
import os
import re
import threading
from collections.abc import Callable

from .processes import Processes
from .session import Session
from .wire import Table, Wire, repeat_in_blocks

PLACEHOLDER = r"\{(prompt|steer|cwd|answer|output|mode|model|effort|env\.\w+)\}"


class TurnEnded(Exception):
    """Unwinds the steps, however deep in branches they are."""

    def __init__(self, stop_reason: str) -> None:
        super().__init__(stop_reason)
        self.stop_reason = stop_reason


class Shared:
    """What all stages of one process have in common."""

    def __init__(self, flags: Table, wire: Wire) -> None:
        self.flags = flags
        self.wire = wire
        self.processes = Processes(flags.get("pid_file"))
        self.client_capabilities: Table = {}
        self.responses: dict[object, Table] = {}
        self.serial_numbers = itertools.count(1)
        self.changed = threading.Condition()
        """Guards all that steps wait for: responses, steers and the end of a turn."""


class Stage:
    def __init__(self, shared: Shared, session: Session, play: "Player", prompt: str = "") -> None:
        self.shared = shared
        self.wire = shared.wire
        self.session = session
        self.variables = {"prompt": prompt, "cwd": session.cwd}
        self.unread_steers: list[str] = []
        self.late_steps: list[Table] = []
        self.result: Table = {}
        self._play = play
        self._forced_stop_reason: str | None = None

    def play(self, steps: list[Table]) -> None:
        for step in steps:
            self.shared.processes.record_own_pid(self.session.cwd)
            self.raise_if_ended()
            self._play(self, step)

    def end(self, stop_reason: str) -> None:
        """End the turn from another thread."""
        with self.shared.changed:
            self._forced_stop_reason = self._forced_stop_reason or stop_reason
            self.shared.changed.notify_all()

    def inject(self, steer: str) -> None:
        with self.shared.changed:
            self.unread_steers.append(steer)
            self.variables["steer"] = steer
            self.shared.changed.notify_all()

    def raise_if_ended(self) -> None:
        if self._forced_stop_reason:
            raise TurnEnded(self._forced_stop_reason)

    def wait(self, until: Callable[[], object] = lambda: False, seconds: float | None = None) -> None:
        with self.shared.changed:
            self.shared.changed.wait_for(lambda: self._forced_stop_reason or until(), seconds)
        self.raise_if_ended()

    def update(self, update: Table, repeat: int = 1) -> None:
        for frames in repeat_in_blocks(self.session.encode_update(update), repeat):
            self.raise_if_ended()
            self.session.remember(frames)
            self.wire.write(frames)

    def request(self, method: str, params: Table) -> Table:
        """Send a request to the client, and return its whole response."""
        shared = self.shared
        request_id = next(shared.serial_numbers)
        self.wire.send({"id": request_id, "method": method, "params": {"sessionId": self.session.id, **params}})
        if shared.flags.get("cancel_waits_for_answer"):
            with shared.changed:
                shared.changed.wait_for(lambda: request_id in shared.responses)
        self.wait(until=lambda: request_id in shared.responses)
        return shared.responses.pop(request_id)

    def path(self, name: str) -> str:
        return os.path.join(self.session.cwd, name)

    def fill_in(self, value: object) -> object:
        """Replace the placeholders in every string of a JSON value."""
        if isinstance(value, str) and "{" in value:
            return re.sub(PLACEHOLDER, lambda match: self.look_up(match[1]), value)
        if isinstance(value, list):
            return [self.fill_in(item) for item in value]
        if isinstance(value, dict):
            return {key: self.fill_in(item) for key, item in value.items()}
        return value

    def look_up(self, name: str) -> str:
        if name.startswith("env."):
            return os.environ.get(name.removeprefix("env."), "")
        return (self.variables | self.session.settings).get(name, "")


Player = Callable[[Stage, Table], None]
