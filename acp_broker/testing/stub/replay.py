"""Playing a cassette: the agent's entries are sent, and each of the client's is waited for and compared."""

import json
import os
import queue
import threading
import time

from .cassette import COURTESIES, CWD, HOME, TMP, Cassette, is_optional
from .files import change_file, is_inside
from .matching import difference_in_prompt, gist_of_answer, gist_of_call
from .wire import INTERNAL_ERROR, STDERR, Table, Wire, encode_text, tell, write_all

_END = "the end"
_FS_CAPABILITIES = {"fs/read_text_file": "readTextFile", "fs/write_text_file": "writeTextFile"}


class Diverged(Exception):
    pass


class Replay:
    def __init__(self, cassette: Cassette, wire: Wire, *, timed: bool, strict: bool) -> None:
        self._cassette = cassette
        self._wire = wire
        self._timed = timed
        self._strict = strict
        self._folders = {HOME: os.path.expanduser("~"), TMP: os.environ.get("TMPDIR", "").rstrip("/") or "/tmp"}
        self._file_system: Table = {}
        self._incoming: queue.SimpleQueue[Table | None] = queue.SimpleQueue()
        self._has_hung_up = False
        self._to_come = {place: entry["client"] for place, entry in cassette.items() if "client" in entry}
        self._early: list[Table] = []
        """What the client has sent sooner than the recorded one did."""
        self._unanswered: dict[object, str] = {}
        """The methods of the client's open requests, by id."""
        self._ids: dict[object, object] = {}
        """The id that each of the recorded client's requests has now."""
        self._asked: dict[object, Table] = {}
        self._was_cancelled = False

    def serve(self) -> int:
        threading.Thread(target=self._read, daemon=True).start()
        place, clock = _END, 0.0
        try:
            for place, entry in self._cassette.items():
                pause, clock = entry.get("time", clock) - clock, entry.get("time", clock)
                if "client" in entry:
                    self._expect(place, entry["client"])
                    continue
                if self._timed:
                    self._pause(pause)
                if "exit" in entry:
                    write_all(STDERR, encode_text(self._here(entry).get("stderr", "")))
                    return int(entry["exit"])
                self._play(self._here(entry))
            place = _END
            while message := self._early.pop(0) if self._early else self._next():
                if "method" in message and "id" in message and not self._oblige(message):
                    raise Diverged(f"the recording is over, and the client sent {gist_of_call(message)}")
        except Diverged as divergence:
            self._give_up(place, f"the client diverged from the cassette: {divergence}")
        except (OSError, ValueError) as error:
            self._give_up(place, f"cannot be played: {error}")
        return self._wire.exit_code

    def _read(self) -> None:
        for line in self._wire.lines():
            try:
                message = json.loads(line)
            except ValueError:
                continue
            if isinstance(message, dict) and message and isinstance(message.get("id"), int | str | None):
                self._incoming.put(message)
        self._incoming.put(None)

    def _next(self, patience: float | None = None) -> Table | None:
        """The client's next message, or None once it has hung up."""
        message = None if self._has_hung_up else self._incoming.get(timeout=patience)
        self._has_hung_up = message is None
        if message and "method" in message and "id" in message:
            self._unanswered[message["id"]] = message["method"]
        match message:
            case {"method": "initialize", "params": {"clientCapabilities": {"fs": dict(offered)}}}:
                self._file_system = offered
            case {"method": "session/new" | "session/load" | "session/resume", "params": {"cwd": str(cwd)}}:
                self._folders.setdefault(CWD, cwd)
        return message

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            try:
                message = self._next(left)
            except queue.Empty:
                return
            if message is None:
                return
            self._set_aside(message, "the agent to go on")

    def _expect(self, place: str, recorded: Table) -> None:
        try:
            sent = self._wait_for(recorded)
        finally:
            del self._to_come[place]
        if sent is None:
            return
        if "method" not in recorded:
            request = self._asked.pop(recorded.get("id"))
            before, now = gist_of_answer(recorded, request), gist_of_answer(sent, request)
            if before != now:
                raise Diverged(f"expected {before}, and got {now}")
            return
        if "id" in recorded and "id" in sent:
            self._ids[recorded["id"]] = sent["id"]
        if difference := difference_in_prompt(self._here(recorded), sent):
            if self._strict:
                raise Diverged(difference)
            tell(f"{place}: {difference}")
        self._wire.judge(place, None)

    def _wait_for(self, recorded: Table) -> Table | None:
        """The client's counterpart of a recorded frame, or None if it can be done without."""
        if "method" in recorded:
            wanted = gist_of_call(recorded)
        elif request := self._asked.get(recorded.get("id")):
            wanted = gist_of_answer(recorded, request)
        else:
            return None
        while True:
            for message in self._early:
                if _corresponds(recorded, message):
                    self._early.remove(message)
                    return message
            if is_optional(recorded) and (self._has_hung_up or any("method" in each for each in self._early)):
                return None
            if arrived := self._next():
                self._set_aside(arrived, wanted)
            elif not is_optional(recorded):
                raise Diverged(f"expected {wanted}, and the client hung up")

    def _set_aside(self, message: Table, wanted: str) -> None:
        """Keep a message for its turn. One that has none is a divergence, unless it is harmless."""
        if "method" not in message or self._is_due(message):
            self._early.append(message)
        elif message["method"] == "session/cancel" or ("id" in message and not self._oblige(message)):
            self._was_cancelled = message["method"] == "session/cancel"
            if "id" in message or "session/prompt" in self._unanswered.values():
                raise Diverged(f"expected {wanted}, and got {gist_of_call(message)}")

    def _is_due(self, message: Table) -> bool:
        """A call may overtake answers and optional calls, but no other call: the client would wait in vain."""
        for recorded in self._to_come.values():
            if _corresponds(recorded, message):
                return True
            has_come = any(_corresponds(recorded, each) for each in self._early)
            if "method" in recorded and not is_optional(recorded) and not has_come:
                break
        return False

    def _oblige(self, request: Table) -> bool:
        if is_harmless := request["method"] in COURTESIES:
            self._respond(request["id"], {"result": {}})
        return is_harmless

    def _play(self, entry: Table) -> None:
        if "stdout" in entry:
            self._wire.write(encode_text(entry["stdout"]))
        elif "file" in entry:
            try:
                change_file(entry, self._folders[CWD])
            except KeyError:
                raise ValueError(f"{entry['file']}: no session is open") from None
            except OSError as error:
                raise ValueError(f"{entry['file']}: {error.strerror or error}") from error
        elif "method" not in (frame := entry["agent"]):
            if frame.get("id") in self._ids:
                self._respond(self._ids.pop(frame["id"]), frame)
        elif self._is_safe_to_send(frame):
            if "id" in frame:
                self._asked[frame["id"]] = frame
            self._wire.send(frame)

    def _is_safe_to_send(self, frame: Table) -> bool:
        """The client would really run a command or write a file. What they changed is in the cassette anyway."""
        match frame:
            case {"method": str(method), "params": {"path": str(path)}} if method in _FS_CAPABILITIES:
                is_offered = self._file_system.get(_FS_CAPABILITIES[method]) is True
                return is_offered and CWD in self._folders and is_inside(path, self._folders[CWD])
        return not frame["method"].startswith(("fs/", "terminal/"))

    def _respond(self, request_id: object, body: Table) -> None:
        self._unanswered.pop(request_id, None)
        self._wire.send({**body, "id": request_id})

    def _give_up(self, place: str, fault: str) -> None:
        """Every request gets the cause for an answer, from now on."""
        self._wire.judge(place, fault)
        error = {"error": {"code": INTERNAL_ERROR, "message": f"The stub, at {place}: {fault}"}}
        while True:
            for request_id, method in list(self._unanswered.items()):
                if method == "session/prompt" and self._was_cancelled:
                    self._was_cancelled = False
                    self._respond(request_id, {"result": {"stopReason": "cancelled"}})
                elif not self._oblige({"id": request_id, "method": method}):
                    self._respond(request_id, error)
            if self._next() is None:
                return

    def _here(self, entry: Table) -> Table:
        """The entry with this machine's folders in it."""
        text = json.dumps(entry)
        for placeholder, folder in self._folders.items():
            text = text.replace(placeholder, json.dumps(folder)[1:-1])
        # A file's name is as it was checked.
        return {**json.loads(text), **({"file": entry["file"]} if "file" in entry else {})}


def _corresponds(recorded: Table, sent: Table) -> bool:
    if "method" in recorded and "method" in sent:
        return gist_of_call(recorded) == gist_of_call(sent)
    return "method" not in recorded and "method" not in sent and recorded.get("id") == sent.get("id")
