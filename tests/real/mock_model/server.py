"""The HTTP server: picks a script by its marker, answers in the request's format and keeps the record."""

import json
import re
import sys
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from . import anthropic, gemini, openai_chat, openai_responses
from .script import HALF_WAY, Reply, Tokens
from .tools import Offer

WIRES = (anthropic, gemini, openai_chat, openai_responses)
MARKER = re.compile(r"\[script-\d+\]")
UNSCRIPTED = Reply("The mock model has no reply left.")
# One object that passes as a title and as the verdict of each of Gemini's routers.
SIDE_REPLY = Reply(
    json.dumps(
        {
            "title": "A task",
            "reasoning": "-",
            "next_speaker": "user",
            "model_choice": "flash",
            "complexity_reasoning": "-",
            "complexity_score": 1,
        }
    )
)


@dataclass
class Request:
    """One request to the model. `"text" in request` searches every string of its body."""

    path: str
    headers: dict = field(repr=False)
    body: dict = field(repr=False)
    tools: dict = field(repr=False)  # parameter names by tool name; empty for a side request
    marker: str | None
    served: Tokens = field(default_factory=Tokens)
    held: threading.Event = field(default_factory=threading.Event, repr=False)  # stopped at its gate, or hanging

    @property
    def model(self):
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    def __contains__(self, text):
        return any(text in string for string in _strings(self.body))


class MockModel:
    """Serves on loopback inside a `with` block."""

    def __init__(self):
        self.expects_tools = True  # aider offers none, and makes no side requests
        self._scripts = {}
        self._requests = []
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        """Return the marker to put in a goal. The last marker in a conversation's user text picks the script."""
        with self._changed:
            marker = f"[script-{len(self._scripts) + 1}]"
            self._scripts[marker] = [Reply(reply) if isinstance(reply, str) else reply for reply in replies]
        return marker

    def requests(self, marker=None):
        """The requests of the agent loop so far: all, or those of one script."""
        with self._changed:
            return [each for each in self._requests if not self._is_side(each) and marker in (None, each.marker)]

    def side_requests(self):
        """Requests for titles, routing and reviews. They take no reply from a script."""
        with self._changed:
            return [request for request in self._requests if self._is_side(request)]

    def wait_for(self, nth=1, *, containing="", marker=None, timeout=45):
        """Block until the nth request (from 1) of the agent loop that has this text, and return it."""

        def matches():
            return [request for request in self.requests(marker) if containing in request]

        with self._changed:
            if not self._changed.wait_for(lambda: len(matches()) >= nth, timeout):
                raise TimeoutError(f"no request {nth} containing {containing!r} in {timeout} s: {self._requests}")
            return matches()[nth - 1]

    def tokens(self, marker=None):
        """What the agent loop was served, less errors and replies that never got past their gate."""
        return sum((request.served for request in self.requests(marker)), Tokens())

    def _is_side(self, request):
        return self.expects_tools and not request.tools

    def _take_reply(self, request):
        with self._changed:
            self._requests.append(request)
            self._changed.notify_all()
            if self._is_side(request):
                return SIDE_REPLY
            replies = self._scripts.get(request.marker)
            if not replies:
                return UNSCRIPTED
            return replies[0] if replies[0].repeat else replies.pop(0)

    def _hold(self, request, gate):
        request.held.set()
        # A thread cannot wait on two events, and must not outlive the server.
        while not gate.wait(0.1):
            if self._closed.is_set():
                raise ConnectionAbortedError


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        # An agent that is cancelled or killed hangs up.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        # 426 makes Codex give up on WebSocket at once instead of retrying it.
        self._send_json(426 if "Upgrade" in self.headers else 404, {"error": {"message": "Not a model request"}})

    def do_POST(self):
        mock = self.server.mock
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        wire = next((wire for wire in WIRES if wire.serves(path)), None)
        if wire is None:
            self.do_GET()
            return

        body = json.loads(data)
        markers = MARKER.findall("\n".join(wire.user_texts(body)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(path, headers, body, wire.tools(body), markers[-1] if markers else None)
        reply = mock._take_reply(request)
        calls = [call.resolve(Offer(request.tools, wire.USUAL_TOOLS)) for call in reply.calls]

        if reply.hang:
            mock._hold(request, threading.Event())
        elif reply.status != 200:
            failure = replace(reply, text=reply.text or f"Mock error {reply.status}")
            self._send_json(reply.status, wire.error(failure), reply.headers)
        elif body.get("stream") or ":stream" in path:
            self._send_head(200, {"Content-Type": "text/event-stream", **reply.headers})
            for frame in wire.stream(reply, calls, body):
                if frame is HALF_WAY:
                    self._pass_gate(request, reply)
                else:
                    self.wfile.write(frame.encode())
        else:
            self._pass_gate(request, reply)
            self._send_json(200, wire.whole(reply, calls, body), reply.headers)

    def log_message(self, *_):
        pass

    def _pass_gate(self, request, reply):
        if reply.gate:
            self.server.mock._hold(request, reply.gate)
        # Counted before the reply ends, so that the total is right by the time the agent has it.
        request.served = reply.tokens

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send_json(self, status, payload, headers=None):
        data = json.dumps(payload).encode()
        self._send_head(status, {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
