"""The broker's operations through each interface. A driver returns when the operation is done, and parses nothing."""

import json
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from anyio.from_thread import start_blocking_portal

from acp_broker import Broker
from benchmarks.case import CONFIG
from benchmarks.client import check, serving
from benchmarks.measure import Bench

Driver = Callable[..., object]


class Unsupported(Exception):
    """The interface has no such operation."""


@contextmanager
def command_line(bench: Bench) -> Iterator[Driver]:
    def call(operation: str, /, **given: Any) -> None:
        stdin = given.pop("goal", "")
        match operation:
            case "delegate" | "spawn":
                words = ["run", "-a", given["agent"], "-", *(["--detach"] if operation == "spawn" else [])]
            case "run_plan":
                (bench.root / "plan.json").write_text(json.dumps(given))
                words = ["plan", "run", str(bench.root / "plan.json")]
            case "delegate_many":
                raise Unsupported
            case _:
                words = [operation, *given.values()]
        argv = ["acp-broker", "--config", CONFIG, *words]
        done = subprocess.run(argv, cwd=bench.workspace, env=bench.env, input=stdin.encode(), capture_output=True)
        check(done.returncode == 0, done.stderr)

    yield call


@contextmanager
def serve(bench: Bench) -> Iterator[Driver]:
    with serving(bench, "serve") as client:
        yield client.call


@contextmanager
def python(bench: Bench) -> Iterator[Driver]:
    def placed(task: dict[str, Any]) -> dict[str, Any]:
        return {**task, "cwd": bench.workspace}

    def call(operation: str, /, **given: Any) -> None:
        if "goal" in given:
            given = placed(given)
        elif isinstance(tasks := given.get("tasks"), list):
            given = {"tasks": list(map(placed, tasks))}
        elif tasks:
            given = {"tasks": {name: placed(task) for name, task in tasks.items()}}
        portal.call(partial(getattr(broker, operation), **given))

    unentered = Broker(bench.workspace / CONFIG, home=bench.env["ACP_BROKER_HOME"])
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(unentered) as broker:
        yield call


@contextmanager
def mcp(bench: Bench) -> Iterator[Driver]:
    def call(operation: str, /, **given: Any) -> None:
        match operation:
            case "spawn":
                operation, given = "delegate", {**given, "wait": False}
            case "delegate_many":
                operation = "delegate"
            case "run_plan":
                operation, given = (
                    "delegate",
                    {"tasks": [{**task, "name": name} for name, task in given["tasks"].items()]},
                )
            case "diff":
                operation, given = "read", {**given, "part": "diff"}
        result = client.call("tools/call", name=operation, arguments=given)
        check(not result.get("isError"), result)

    with serving(bench, "mcp") as client:
        client.call(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "x", "version": "0"}
        )
        client.send(method="notifications/initialized")
        yield call


@contextmanager
def editor(bench: Bench) -> Iterator[Driver]:
    """By its slash commands. The rest of what an editor's lead can do goes through the MCP tools."""
    child_ended = threading.Event()

    shown: set[str] = set()

    def hear(line: bytes) -> None:
        update = json.loads(line)["params"].get("update", {})
        if update.get("status") in ("completed", "failed"):
            shown.discard(update["toolCallId"])
            if not shown:
                child_ended.set()
        elif update.get("sessionUpdate") == "tool_call":
            shown.add(update["toolCallId"])

    def call(operation: str, /, **given: Any) -> None:
        delegate = "/delegate -a {agent} {goal}"
        commands = {"delegate": delegate, "spawn": delegate, "status": "/runs", "steer": "/steer {id} {text}"}
        if (command := {**commands, "cancel": "/cancel-run {id}"}.get(operation)) is None:
            raise Unsupported
        child_ended.clear()
        client.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": command.format(**given)}])
        if operation in ("delegate", "cancel"):
            check(child_ended.wait(120), "the child's end was not shown")

    with serving(bench, "acp", "-a", "stub") as client:
        client.on_other = hear
        client.call("initialize", protocolVersion=1, clientCapabilities={})
        session = client.call("session/new", cwd=str(bench.workspace), mcpServers=[])["sessionId"]
        yield call


DRIVERS = {"Command line": command_line, "`serve`": serve, "Python": python, "MCP": mcp, "ACP": editor}
