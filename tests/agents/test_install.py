"""Installing an adapter. PATH holds only what a test puts there, so no real agent can be found or started."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from acp_broker import Broker
from acp_broker.contract.folders import cache_folder
from tests.support import PATIENCE, is_alive, wait_until

ADAPTER, VERSION, NODE_VERSION = "@agentclientprotocol/claude-agent-acp", "0.117.1", "24.24.0"
PROGRAM = "claude-agent-acp"

# It lays its files out before it waits or fails, as an install that breaks off half-way would.
FAKE_NPM = """\
import json, os, pathlib, sys, time

controls = pathlib.Path(sys.argv[1])
((name, version),) = json.loads(pathlib.Path("package.json").read_text())["dependencies"].items()
program = pathlib.Path("node_modules/.bin", name.rpartition("/")[2])
program.parent.mkdir(parents=True)
program.write_text(f"#!/bin/sh\\necho v{version}\\n" if name == "node" else "#!/usr/bin/env node\\n")
program.chmod(0o755)
with open(controls / "calls", "a") as calls:
    calls.write(json.dumps({"package": f"{name}@{version}", "pid": os.getpid()}) + "\\n")
while (controls / "hold").exists():
    time.sleep(0.005)
if (controls / "fail").exists():
    sys.exit("npm error code ENOSPC")
"""


class Machine:
    def __init__(self, lab):
        self.bin = lab.folder("bin")
        self._lab = lab
        self._controls = lab.folder("npm")
        self.hold, self.fail = self._controls / "hold", self._controls / "fail"
        (self._controls / "npm.py").write_text(FAKE_NPM)
        self.script("npm", "exec " + shlex.join([sys.executable, str(self._controls / "npm.py"), str(self._controls)]))
        self.set_node("22.0.0")

    def script(self, name, line):
        write_program(self.bin / name, f"#!/bin/sh\n{line}\n")

    def set_node(self, version):
        self.script("node", f"echo v{version}")

    def install_globally(self, version):
        package = self._lab.root / "lib" / "node_modules" / ADAPTER
        write_program(package / "dist" / "index.js", "#!/usr/bin/env node\n")
        (package / "package.json").write_text(json.dumps({"version": version}))
        (self.bin / PROGRAM).symlink_to(package / "dist" / "index.js")

    def calls(self):
        log = self._controls / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def installs(self):
        return [call["package"] for call in self.calls()]

    def has_adapter(self):
        return next(agent["installed"] for agent in self._lab.cli_json("agents") if agent["name"] == "claude")


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def ready_program(done):
    assert done.returncode == 0, done.stderr
    return Path(done.stderr.partition("claude is ready: ")[2].strip())


@pytest.fixture
def machine(lab, monkeypatch):
    machine = Machine(lab)
    monkeypatch.setenv("PATH", str(machine.bin))
    monkeypatch.setenv("HOME", str(lab.folder("home")))  # on macOS the cache is below it
    return machine


def test_the_pinned_release_is_installed_once_with_progress(lab, machine):
    assert not machine.has_adapter()
    first, second = lab.cli("install", "claude"), lab.cli("install", "claude")
    assert ready_program(first) == ready_program(second)
    assert ready_program(first).is_relative_to(cache_folder())
    assert machine.installs() == [f"{ADAPTER}@{VERSION}"]
    assert machine.has_adapter()
    assert f"Installed {ADAPTER} {VERSION}" in first.stderr
    assert "Installing" not in second.stderr


def test_progress_shows_while_npm_still_runs(lab, machine):
    machine.hold.touch()
    broker = lab.start("install", "claude", text=True)
    assert broker.stderr.readline().startswith(f"Installing {ADAPTER} {VERSION}")
    wait_until(machine.calls)
    assert not machine.has_adapter()
    machine.hold.unlink()
    assert broker.wait(PATIENCE) == 0


@pytest.mark.anyio
async def test_two_brokers_at_once_install_once(lab, machine):
    machine.hold.touch()
    first = lab.start("install", "claude")
    wait_until(machine.calls)
    said = []
    async with Broker() as second, anyio.create_task_group() as tasks:
        tasks.start_soon(second.install, "claude", said.append)
        await anyio.wait_all_tasks_blocked()
        assert not any("is ready" in line for line in said)
        machine.hold.unlink()
    assert first.wait(PATIENCE) == 0
    assert said[-1].startswith("claude is ready")
    assert machine.installs() == [f"{ADAPTER}@{VERSION}"]


def test_a_failed_install_is_not_found_later_and_can_be_tried_again(lab, machine):
    machine.fail.touch()
    done = lab.cli("install", "claude")
    assert done.returncode == 1
    assert all(words in done.stderr for words in (f"Could not install {ADAPTER}", "ENOSPC"))
    assert not machine.has_adapter()
    machine.fail.unlink()
    assert ready_program(lab.cli("install", "claude")).exists()
    assert len(machine.installs()) == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_cancelled_install_stops_npm_and_is_not_found_later(lab, machine, stop):
    machine.hold.touch()
    broker = lab.start("install", "claude")
    (npm,) = wait_until(machine.calls)
    broker.send_signal(stop)
    assert broker.wait(PATIENCE) != 0
    assert b"Traceback" not in broker.stderr.read()
    wait_until(lambda: not is_alive(npm["pid"]))
    assert not machine.has_adapter()
    machine.hold.unlink()
    assert ready_program(lab.cli("install", "claude")).exists()
    assert len(machine.installs()) == 2


def test_too_old_a_node_gets_the_private_one(lab, machine):
    machine.set_node("20.20.2")
    done = lab.cli("install", "claude")
    assert "needs Node 22 or newer" in done.stderr
    assert ready_program(done) == ready_program(lab.cli("install", "claude"))
    assert machine.installs() == [f"{ADAPTER}@{VERSION}", f"node@{NODE_VERSION}"]


@pytest.mark.parametrize("version", [VERSION, "0.1000.0"])
def test_an_adapter_on_path_is_used(lab, machine, version):
    machine.install_globally(version)
    assert ready_program(lab.cli("install", "claude")) == machine.bin / PROGRAM
    assert machine.installs() == []


def test_an_older_release_on_path_is_not_used(lab, machine):
    machine.install_globally("0.99.0")
    assert not machine.has_adapter()
    assert ready_program(lab.cli("install", "claude")).is_relative_to(cache_folder())
    assert machine.installs() == [f"{ADAPTER}@{VERSION}"]


def test_without_npm_the_error_says_what_to_get(lab, machine):
    (machine.bin / "npm").unlink()
    done = lab.cli("install", "claude")
    assert done.returncode == 1
    assert all(words in done.stderr for words in ("needs npm, which is not on PATH", "Install Node.js"))
    run = lab.cli_json("run", "-a", "claude", "Go")
    assert (run["status"], run["error"]["kind"]) == ("failed", "launch")
    assert "Install Node.js" in run["error"]["hint"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_real_npm_gives_the_pinned_adapter_and_a_node_that_can_run_it(lab, monkeypatch):
    if not cache_folder().is_relative_to(lab.root):
        pytest.skip("XDG_CACHE_HOME does not move the cache on this system")
    folders = [folder for folder in os.get_exec_path() if not shutil.which(PROGRAM, path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    if shutil.which("npm") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"npm is not on PATH, or only beside {PROGRAM}")

    program = ready_program(lab.cli("install", "claude", timeout=850))
    assert program.is_relative_to(cache_folder())
    assert json.loads((program.parents[1] / ADAPTER / "package.json").read_bytes())["version"] == VERSION
    private = [node_version(node) for node in cache_folder().glob("packages/*/node_modules/.bin/node")]
    assert private == ([NODE_VERSION] if int(node_version("node").split(".")[0]) < 22 else [])


def node_version(node):
    return subprocess.check_output([node, "--version"], text=True).strip().removeprefix("v")
