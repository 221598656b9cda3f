"""Tool calls that the client carries out, with its `fs` and `terminal`."""

from ..stage import Stage
from ..wire import Table
from .tools import ToolFailed, call_tool, edit, execution, exited, outcome


def read(stage: Stage, step: Table) -> None:
    path = stage.path(step["client_read"])

    def read_file() -> Table:
        _require(stage, "fs", "readTextFile")
        text = stage.variables["output"] = _ask(stage, "fs/read_text_file", {"path": path})["content"]
        return outcome("completed", text)

    call = {"title": f"Read {step['client_read']}", "kind": "read", "locations": [{"path": path}]}
    call_tool(stage, step, call, read_file)


def write(stage: Stage, step: Table) -> None:
    path, text = stage.path(step["client_write"]), step.get("text", "")

    def write_file() -> Table:
        _require(stage, "fs", "writeTextFile")
        _ask(stage, "fs/write_text_file", {"path": path, "content": text})
        return outcome("completed")

    call_tool(stage, step, edit(f"Write {step['client_write']}", path, text), write_file)


def run(stage: Stage, step: Table) -> None:
    def run_command() -> Table:
        _require(stage, "terminal")
        params = {"command": "sh", "args": ["-c", step["client_run"]], "cwd": stage.session.cwd}
        terminal = {"terminalId": _ask(stage, "terminal/create", params)["terminalId"]}
        try:
            exit_code = _ask(stage, "terminal/wait_for_exit", terminal).get("exitCode")
            return exited(stage, exit_code, _ask(stage, "terminal/output", terminal)["output"])
        finally:
            # Also after a cancel, since this is what ends the command.
            stage.request("terminal/release", terminal)

    call_tool(stage, step, execution(step["client_run"]), run_command)


def _require(stage: Stage, *capability: str) -> None:
    offered: object = stage.shared.client_capabilities
    for key in capability:
        offered = offered.get(key) if isinstance(offered, dict) else None
    if offered is not True:
        raise ToolFailed(f"The client does not offer {'.'.join(capability)}")


def _ask(stage: Stage, method: str, params: Table) -> Table:
    response = stage.request(method, params)
    if "error" in response:
        raise ToolFailed(f"{method}: {response['error'].get('message')}")
    return response.get("result") or {}
