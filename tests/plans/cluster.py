"""A Temporal server on loopback, a git remote, and workers that each have a clone and a state folder of their own."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.plans.support import statuses, write_plan
from tests.real.rig import TOOLS
from tests.support import PATIENCE, wait_until

TEMPORAL = TOOLS / "temporal" / "bin" / "temporal"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def temporal_server(home):
    if not TEMPORAL.exists():
        reason = f"{TEMPORAL} is missing: scripts/test installs it with micromamba, or set ACP_BROKER_TEST_TOOLS"
        pytest.fail(reason, pytrace=False) if os.environ.get("CI") else pytest.skip(reason)
    address, env = free_address(), {"HOME": str(home)}
    ip, port = address.split(":")
    command = [TEMPORAL, "server", "start-dev", "--headless", "--ip", ip, "--port", port]
    with (home / "log").open("w") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as server:

        def is_up():
            assert server.poll() is None, (home / "log").read_text()
            listing = [TEMPORAL, "workflow", "list", "--address", address]
            return subprocess.run(listing, env=env, capture_output=True).returncode == 0

        try:
            wait_until(is_up)
            yield address
        finally:
            server.kill()


class Cluster:
    def __init__(self, lab, address):
        self.lab, self.address = lab, address
        self.origin = lab.root / "origin.git"
        self._queue = os.urandom(4).hex()
        lab.repository(shared="one\n")
        lab.git("clone", "-q", "--bare", ".", self.origin)
        lab.git("remote", "add", "origin", self.origin)

    def worker(self, name, *options, address=None):
        clone, log = self.lab.root / name, self.lab.root / f"{name}.log"
        if not clone.exists():
            self.lab.git("clone", "-q", self.origin, clone)
        env = {**os.environ, "ACP_BROKER_HOME": f"{clone}.state"}
        where = ("--temporal", address or self.address, "--task-queue", self._queue)
        with log.open("w") as errors:
            process = self.lab.start("worker", *where, *options, cwd=clone, env=env, stderr=errors)
        wait_until(lambda: "Waiting for tasks" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def start(self, tasks, heartbeat_timeout=60):
        """The client that follows the plan, and the plan's id."""
        where = ("--temporal", self.address, "--task-queue", self._queue, "--heartbeat-timeout", heartbeat_timeout)
        client = self.lab.start(
            "plan", "run", write_plan(self.lab, tasks), "--json", "--push-unpublished", *where, bufsize=0
        )
        said = ""
        while not (line := client.stderr.readline().decode()).startswith("Plan "):
            assert line, said
            said += line
        return client, line.split()[1]

    def result(self, client):
        output, errors = client.communicate(timeout=4 * PATIENCE)
        assert output, errors.decode()
        return json.loads(output)["runs"]

    def plan(self, *arguments):
        return self.lab.cli("plan", *arguments, "--temporal", self.address)

    def runs(self, command, plan_id):
        done = self.plan(command, plan_id, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["runs"]

    def statuses(self, plan_id):
        return list(statuses(self.runs("status", plan_id)).values())

    def git(self, *arguments):
        return self.lab.git(*arguments, cwd=self.origin)

    def refs(self):
        return self.git("for-each-ref", "--format=%(refname)").split()

    def hook(self, name, script):
        (self.origin / "hooks").mkdir(exist_ok=True)
        (self.origin / "hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.origin / "hooks" / name).chmod(0o755)


class Cable:
    """A relay to the server. Once it is cut, it swallows everything without a word, as a broken network does."""

    def __init__(self, address):
        self.is_cut = False
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        threading.Thread(target=self._accept, args=[tuple(address.split(":"))], daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self, server):
        with suppress(OSError):
            while True:
                ends = [self._sockets[0].accept()[0], socket.create_connection(server)]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self.is_cut:
                    sink.sendall(data)
        if not self.is_cut:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
