"""The agent's side of ACP v1. The main thread reads; each request that plays steps gets a thread."""

import json
import os
import signal
import threading
import time
from collections.abc import Callable

from .processes import LINGER_SECONDS
from .session import Session, prompt_text
from .stage import Shared, Stage, TurnEnded
from .vocabulary import play_step
from .wire import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, RpcError, Table, Wire

Handler = Callable[[object, Table], Table | None]
"""Takes a request's id and params. Returns the result, or None if a thread will answer."""


class Agent:
    def __init__(self, scenario: Table, wire: Wire) -> None:
        self._scenario = scenario
        self._flags: Table = scenario["agent"]
        self._shared = Shared(self._flags, wire)
        self._wire = wire
        self._sessions: dict[str, Session] = {}
        self._running_turns: dict[str, Stage] = {}
        self._handlers = self._offered_handlers()

    def _offered_handlers(self) -> dict[str, Handler]:
        flags = self._flags
        restore = flags.get("restore", ["load", "resume"]) if "history" in flags else []
        methods: list[tuple[str, Handler, object]] = [
            ("initialize", self._initialize, True),
            ("session/new", self._new_session, True),
            ("session/load", self._load_session, "load" in restore),
            ("session/resume", self._resume_session, "resume" in restore),
            ("session/set_mode", self._set_mode, True),
            ("session/set_config_option", self._set_config_option, True),
            ("session/prompt", self._prompt, True),
            ("session/close", self._close_session, flags.get("close", True)),
            ("_session/steering", self._steer, flags.get("steering")),
        ]
        return {method: handler for method, handler, offered in methods if offered}

    def serve(self) -> int:
        if self._flags.get("ignore_sigterm"):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for line in self._wire.lines():
            self._receive(line)
        if self._flags.get("ignore_eof") or not self._wire.reading:
            time.sleep(LINGER_SECONDS)
        self._shared.processes.kill_commands()
        return self._wire.exit_code

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:
            self._respond(None, RpcError(PARSE_ERROR, "Parse error"))
            return
        match message:
            case {"method": str(method), "id": request_id}:
                params = message.get("params") or {}
                self._respond(request_id, _outcome(lambda: self._call(method, request_id, params)))
            case {"method": "session/cancel", "params": {"sessionId": str(session_id)}}:
                self._cancel(session_id)
            case {"method": str()}:
                pass
            case {"id": int() | str() | None as request_id}:
                with self._shared.changed:
                    self._shared.responses[request_id] = message
                    self._shared.changed.notify_all()
            case _:
                self._respond(None, RpcError(INVALID_REQUEST, "Invalid request"))

    def _call(self, method: str, request_id: object, params: Table) -> Table | None:
        if method not in self._handlers:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method}")
        try:
            return self._handlers[method](request_id, params)
        except (KeyError, TypeError, AttributeError) as error:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error!r}") from error

    def _respond(self, request_id: object, outcome: Table | RpcError | None) -> None:
        if isinstance(outcome, RpcError):
            self._wire.send({"id": request_id, "error": outcome.body})
        elif outcome is not None:
            self._wire.send({"id": request_id, "result": outcome})

    def _answer_after_hook(self, request_id: object, hook: str, session: Session, result: Table) -> Table | None:
        if not self._flags.get(hook):
            return result

        def play_hook() -> Table:
            _play_to_the_end(Stage(self._shared, session, play_step), self._flags[hook])
            return result

        _start_thread(lambda: self._respond(request_id, _outcome(play_hook)))
        return None

    def _initialize(self, request_id: object, params: Table) -> Table | None:
        self._shared.client_capabilities = params.get("clientCapabilities") or {}
        result: Table = {
            "protocolVersion": self._flags.get("protocol_version", 1),
            "agentInfo": {"name": "acp-broker-stub", "version": "1"},
            "agentCapabilities": {
                "loadSession": "session/load" in self._handlers,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "sessionCapabilities": {
                    name: {} for name in ("close", "resume") if f"session/{name}" in self._handlers
                },
            },
            "authMethods": [],
        }
        if "_session/steering" in self._handlers:
            result["_meta"] = {"steering": {"supported": True}}
        no_session = Session("", os.getcwd(), self._scenario)
        return self._answer_after_hook(request_id, "on_initialize", no_session, result)

    def _new_session(self, request_id: object, params: Table) -> Table | None:
        session = Session(f"stub-{os.urandom(6).hex()}", params["cwd"], self._scenario, params.get("mcpServers"))
        self._sessions[session.id] = session
        result = {"sessionId": session.id, **session.describe_settings()}
        return self._answer_after_hook(request_id, "on_new_session", session, result)

    def _load_session(self, request_id: object, params: Table) -> Table | None:
        return self._resume_session(request_id, params, replay=True)

    def _resume_session(self, request_id: object, params: Table, *, replay: bool = False) -> Table | None:
        session = Session(params["sessionId"], params["cwd"], self._scenario, params.get("mcpServers"))
        history = session.restore()
        self._sessions[session.id] = session
        if replay:
            self._wire.write_pieces(history)
        return self._answer_after_hook(request_id, "on_restore", session, session.describe_settings())

    def _session(self, params: Table) -> Session:
        if params["sessionId"] not in self._sessions:
            raise RpcError(INVALID_PARAMS, f"Unknown session: {params['sessionId']}")
        return self._sessions[params["sessionId"]]

    def _set_mode(self, request_id: object, params: Table) -> Table:
        session = self._session(params)
        session.change_setting("mode", params["modeId"])
        update = {"sessionUpdate": "current_mode_update", "currentModeId": session.settings["mode"]}
        self._wire.write(session.encode_update(update))
        return {}

    def _set_config_option(self, request_id: object, params: Table) -> Table:
        session = self._session(params)
        session.change_setting(params["configId"], params["value"])
        return {"configOptions": session.config_options()}

    def _close_session(self, request_id: object, params: Table) -> Table:
        session = self._session(params)
        self._cancel(session.id)
        del self._sessions[session.id]
        return {}

    def _cancel(self, session_id: str) -> None:
        stage = self._running_turns.get(session_id)
        if stage and not self._flags.get("ignore_cancel"):
            stage.end("cancelled")

    def _prompt(self, request_id: object, params: Table) -> None:
        session = self._session(params)
        if session.id in self._running_turns:
            raise RpcError(INVALID_REQUEST, "A turn is already running in this session")
        prompt = prompt_text(params)
        turn = session.begin_turn(prompt)
        stage = self._running_turns[session.id] = Stage(self._shared, session, play_step, prompt)

        def play_turn() -> None:
            outcome = _outcome(lambda: {"stopReason": _play_to_the_end(stage, turn.get("steps", [])), **stage.result})
            # One lock for both, so that a steer never finds the agent idle before the response is out.
            with self._shared.changed:
                del self._running_turns[session.id]
                if request_id is not None:
                    self._respond(request_id, outcome)
                self._shared.changed.notify_all()
            _play_to_the_end(stage, [*stage.late_steps, *turn.get("after", [])])

        _start_thread(play_turn)

    def _steer(self, request_id: object, params: Table) -> Table:
        session = self._session(params)
        with self._shared.changed:
            if stage := self._running_turns.get(session.id):
                if self._flags["steering"] is True:
                    stage.inject(prompt_text(params))
                    return {"outcome": "injected"}
                stage.end("end_turn")
                # Bounded, because a step that ignores the end of its turn must not stop the reader.
                self._shared.changed.wait_for(lambda: session.id not in self._running_turns, timeout=1)
        match params:
            case {"_meta": {"steering": {"idleBehavior": "promptRequired"}}}:
                return {"outcome": "promptRequired", "reason": "noRunningTurn"}
        self._prompt(None, params)
        return {"outcome": "startedNewTurn"}


def _outcome(work: Callable[[], Table | None]) -> Table | RpcError | None:
    try:
        return work()
    except RpcError as error:
        return error
    except Exception as error:  # Whatever a step trips over, the client must not be left waiting.
        return RpcError(INTERNAL_ERROR, f"The stub failed: {type(error).__name__}: {error}")


def _play_to_the_end(stage: Stage, steps: list[Table]) -> str:
    """Return the stop reason."""
    try:
        stage.play(steps)
        stage.raise_if_ended()
    except TurnEnded as ended:
        return ended.stop_reason
    return "end_turn"


def _start_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()
