"""A user's home and project, and a stub that runs commands through the broker's shell as Codex does."""

import os
import shlex
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import acp_broker

CANARY = "canary-of-the-user"


class Machine:
    def __init__(self, lab, monkeypatch):
        self.lab, self.workspace, self.home = lab, lab.workspace, lab.folder("home")
        self.setenv = monkeypatch.setenv
        self.setenv("HOME", str(self.home))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        self._outputs = lab.folder("outputs")
        lab.repository(**{"README.md": "# Sample\n"})

    def write(self, path, text=CANARY, mode=0o644):
        """A relative path is in the workspace."""
        path = self.workspace / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def add_to_path(self, folder):
        self.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def agent(self, *commands, profile=None):
        """A table among `commands` is a step of the stub's own."""
        shell = "bwrap --apply-seccomp-then-exec -- /bin/bash -c"
        steps = [
            command
            if isinstance(command, dict)
            else {"run": f"{shell} {shlex.quote(command)} >{self._outputs}/{number} 2>&1"}
            for number, command in enumerate(commands)
        ]
        profile = {"extends": "codex", **(profile or {})}
        return self.lab.agent(
            *steps, {"say": "Done.", "id": "m"}, profile=profile, modes=["permission-profile:acp-broker"]
        )

    def run(self, *commands, profile=None, **fields):
        """The run, and what each command printed."""
        run = acp_broker.delegate("Go", agent=self.agent(*commands, profile=profile), **fields)
        assert run.summary == "Done.", run.error
        return run, *(self.output(number) for number, command in enumerate(commands) if isinstance(command, str))

    def output(self, number):
        return (self._outputs / str(number)).read_text().strip()


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.command, self.path, self.headers["Host"], self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(CANARY.encode())

    do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def web_server(address="127.0.0.1"):
    with ThreadingHTTPServer((address, 0), _Echo) as server:
        server.seen = []
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetching(url):
    """A command that prints the page, or why it got none."""
    script = "import sys, urllib.request as r\ntry: print(r.urlopen(sys.argv[1]).read().decode())\n"
    script += "except OSError as error: print(error)"
    return shlex.join(["python3", "-c", script, url])
