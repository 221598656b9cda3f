"""Installing an adapter's pinned package into the user's cache, once."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import anyio

from acp_broker.agents.adapter import Package
from acp_broker.agents.catalog import Agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.programs import COMPLETE, PRIVATE_NODE, find_node, find_program, folder_of, needs_node
from acp_broker.contract.errors import Refused
from acp_broker.process.launch import Launch
from acp_broker.process.tree import run_to_end, start
from acp_broker.support.concurrency import background
from acp_broker.support.locks import lock
from acp_broker.support.text import clip

_TIME_LIMIT = 900
_PROGRESS_INTERVAL = 10


async def install(agent: Agent, report: Callable[[str], None]) -> None:
    try:
        await ensure_installed(agent, report)
    except AgentFailure as failure:
        raise Refused(f"{failure.message} {failure.hint}") from None
    except OSError as error:
        raise Refused(f"Could not install {agent.name}: {error}") from None
    if (program := find_program(agent.adapter)) is None:
        raise Refused(f"The broker has no package for {agent.name}. Put {agent.adapter.command[0]!r} on PATH")
    report(f"{agent.name} is ready: {program}")


async def ensure_installed(agent: Agent, report: Callable[[str], None]) -> None:
    package = agent.adapter.package
    if package is None or agent.prefix:
        return
    if find_program(agent.adapter) is None:
        await _install(package, report)
    program = find_program(agent.adapter)
    if program and package.min_node and needs_node(program) and find_node(package.min_node) is None:
        report(f"{agent.name} needs Node {package.min_node} or newer, so it gets a private one")
        await _install(PRIVATE_NODE, report)


async def _install(package: Package, report: Callable[[str], None]) -> None:
    folder = folder_of(package)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock_file:  # noqa: ASYNC230
        await lock(lock_file.fileno())
        if (folder / COMPLETE).exists():
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        what = f"{package.name} {package.version}"
        report(f"Installing {what} into {folder}")
        for step in _steps(package, folder):
            await _run(step, str(folder), what, report, lock_file.fileno())
        (folder / COMPLETE).touch()
        report(f"Installed {what}")


def _steps(package: Package, folder: Path) -> list[list[str]]:
    if package.registry == "pypi":
        requirement = f"{package.name}{package.extras}=={package.version}"
        return [[sys.executable, "-m", "venv", "."], [str(folder / "bin/python"), "-m", "pip", "install", requirement]]
    manifest = {"dependencies": {package.name: package.version}, "allowScripts": {package.name: True}}
    (folder / "package.json").write_text(json.dumps(manifest))
    return [["npm", "install", "--no-audit", "--no-fund"]]


async def _run(argv: list[str], cwd: str, what: str, report: Callable[[str], None], held: int) -> None:
    program = shutil.which(argv[0])
    if program is None:
        raise AgentFailure(
            "launch", f"Installing {what} needs {argv[0]}, which is not on PATH.", "Install Node.js, which brings npm."
        )
    output: list[str] = []
    began = time.monotonic()

    async def keep_reporting() -> None:
        while True:
            await anyio.sleep(_PROGRESS_INTERVAL)
            report(f"Still installing {what} ({time.monotonic() - began:.0f}s)")

    ending = f"took over {_TIME_LIMIT} s"
    async with background() as tasks:
        tasks.start_soon(keep_reporting)
        with anyio.move_on_after(_TIME_LIMIT):
            tree = await run_to_end(start(Launch([program, *argv[1:]], os.environ, cwd)), output.append, (held,))
            if tree.exit_code == 0:
                return
            ending = tree.describe_exit()
    raise AgentFailure(
        "launch",
        f"Could not install {what}: {argv[0]} {ending}: {clip(''.join(output).strip(), 1500)}",
        "Check the network and the package manager's settings, then try again.",
    )
