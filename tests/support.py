"""What the tests share: a scratch set-up, and ways to drive the product as its users do."""

import itertools
import json
import os
import queue
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import anyio
import psutil
import pytest

import acp_broker
from acp_broker.testing import Kit, Scenario, Turn

FIXTURES = Path(__file__).parent.parent / "fixtures"
ACP_BROKER = [sys.executable, "-P", "-m", "acp_broker"]
STUB = [sys.executable, "-P", "-m", "acp_broker.testing.stub"]
PATIENCE = 30


class Lab(Kit):
    """The users' kit. Its stubs are profiles in the config, since these tests also launch what is not a stub."""

    def __init__(self, root):
        super().__init__(root, only_stubs=False)
        self.workspace = self.folder("workspace")
        self._config = {"agents": {}}
        self._processes = []
        self._numbers = itertools.count(1)

    def folder(self, name):
        (self.root / name).mkdir()
        return self.root / name

    def configure(self, **tables):
        self._config |= tables
        self.config_file.write_text("".join(f"{key} = {to_toml(value)}\n" for key, value in self._config.items()))

    def profile(self, name, **fields):
        self._config["agents"][name] = fields
        self.configure()
        return name

    def agent(self, *steps, turns=None, after=None, profile=None, **flags):
        """The name of a new stub agent: one that plays these steps or turns, or the named fixture."""
        name = f"stub{next(self._numbers)}"
        if steps and isinstance(steps[0], str):
            scenario = FIXTURES / f"{steps[0]}.toml"
        else:
            turns = turns or [{"steps": steps, "after": after}]
            parts = (Turn(*turn.get("steps", ()), match=turn.get("match"), after=turn.get("after")) for turn in turns)
            scenario = Scenario(*parts, **flags)
        return self.profile(name, command=self.stub_agent(name, scenario).command, **(profile or {}))

    def delegate(self, *steps, goal="Do it", **fields):
        return acp_broker.delegate(goal, agent=self.agent(*steps), **fields)

    def received(self, agent):
        return [frame for stub in self.stubs if stub.name == agent for frame in stub.received]

    def prompts(self, agent, method="session/prompt"):
        frames = [frame for frame in self.received(agent) if frame.get("method") == method]
        return ["".join(block.get("text", "") for block in frame["params"]["prompt"]) for frame in frames]

    def pids(self, folder=None):
        return [int(pid) for pid in ((folder or self.workspace) / "pids").read_text().split()]

    def survivors(self, folder=None):
        return [pid for pid in self.pids(folder) if is_alive(pid)]

    def git(self, *arguments, cwd=None):
        done = subprocess.run(["git", *arguments], cwd=cwd or self.workspace, check=True, stdout=subprocess.PIPE)
        return done.stdout.decode()

    def repository(self, **files):
        self.git("init", "-q")
        for name, text in files.items():
            (self.workspace / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-qm", "Start", "--allow-empty")

    def cli(self, *arguments, **options):
        options = {"capture_output": True, "encoding": "utf-8", "timeout": PATIENCE, "input": "", **options}
        return subprocess.run([*ACP_BROKER, *map(str, arguments)], **options)

    def cli_json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def start(self, *arguments, program=ACP_BROKER, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*program, *map(str, arguments)], **{**pipes, **options})
        self._processes.append(process)
        return process

    def serve(self, *arguments):
        return Client(self.start("serve", *arguments, stderr=None))

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


class Client:
    """A parent that speaks JSON-RPC to `acp-broker serve`."""

    def __init__(self, process):
        self.process = process
        self.seen = []
        self._incoming = queue.SimpleQueue()
        self._ids = itertools.count(1)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def begin(self, method, /, **params):
        request_id = next(self._ids)
        self.send(json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode())
        return request_id

    def take(self, fits):
        """Remove and return the first message that fits, waiting for it if need be."""
        while not (found := [message for message in self.seen if fits(message)]):
            self.seen.append(self._incoming.get(timeout=PATIENCE))
        self.seen.remove(found[0])
        return found[0]

    def response(self, request_id):
        return self.take(lambda message: isinstance(message, dict) and message.get("id", ()) == request_id)

    def notification(self, method):
        return self.take(lambda message: isinstance(message, dict) and message.get("method") == method)["params"]

    def call(self, method, /, **params):
        response = self.response(self.begin(method, **params))
        assert "error" not in response, response
        return response["result"]

    def error(self, method, /, **params):
        return self.response(self.begin(method, **params))["error"]

    def rest(self):
        """All that was not taken, once the output has ended."""
        self._reader.join()
        return self.seen + [self._incoming.get() for _ in range(self._incoming.qsize())]

    def _read(self):
        for line in self.process.stdout:
            if line.endswith(b"\n"):
                self._incoming.put(json.loads(line))


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {to_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, patience=PATIENCE):
    give_up = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < give_up, "the awaited state never came"
        time.sleep(0.005)
    return result


async def until(condition):
    return await anyio.to_thread.run_sync(wait_until, condition)


async def until_status(handle, fits):
    with anyio.fail_after(PATIENCE):
        while not fits(run := await handle.status()):  # noqa: ASYNC110
            await anyio.sleep(0.005)
    return run


def needs_programs(*names):
    """A mark that skips a test where one is missing, except in CI."""
    missing = [name for name in names if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {', '.join(missing)}")
