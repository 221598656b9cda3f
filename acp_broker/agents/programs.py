"""Finding an adapter's program: on PATH, or in the user's cache."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from acp_broker.agents.adapter import Adapter, Package
from acp_broker.contract.folders import cache_folder

COMPLETE = "complete"
"""Written last, so that half an install is never found."""
PRIVATE_NODE = Package.model_construct(name="node", version="24.24.0")


def folder_of(package: Package) -> Path:
    return cache_folder() / "packages" / f"{package.name.rpartition('/')[2]}-{package.version}"


def installed(package: Package, command: str) -> str | None:
    folder = folder_of(package)
    programs = folder / ("node_modules/.bin" if package.registry == "npm" else "bin")
    return shutil.which(programs / command) if (folder / COMPLETE).exists() else None


def find_program(adapter: Adapter) -> str | None:
    command = os.path.expanduser(adapter.command[0].replace("{{python}}", sys.executable))
    found = shutil.which(command)
    # An older release may ignore the settings that hold an access level, so it does not count.
    if adapter.package and (found is None or _is_older(found, adapter.package)):
        return installed(adapter.package, command)
    return found and os.path.abspath(found)


def needs_node(program: str) -> bool:
    with open(program, "rb") as file:
        return re.match(rb"#![^\n]*\bnode\b", file.read(200)) is not None


def find_node(min_major: int) -> str | None:
    own = shutil.which("node")
    return own if own and _node_version(own) >= (min_major,) else installed(PRIVATE_NODE, "node")


@cache
def _node_version(node: str) -> tuple[int, ...]:
    return _numbers(
        subprocess.run([node, "--version"], capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    )


def _is_older(program: str, package: Package) -> bool:
    for folder in Path(program).resolve().parents:
        if folder.match(f"node_modules/{package.name}"):
            return _numbers(json.loads((folder / "package.json").read_bytes())["version"]) < _numbers(package.version)
    return False


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
