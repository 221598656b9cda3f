"""Steps that are tool calls. All go the same way: announce, perhaps ask, act, close, branch."""

import os
from collections.abc import Callable

from ..stage import Stage
from ..wire import Table, encode_text

DEFAULT_OPTIONS = {"always": "allow_always", "allow": "allow_once", "reject": "reject_once"}


class ToolFailed(Exception):
    """Fails the call, and not the turn."""


def tool(stage: Stage, step: Table) -> None:
    call: Table = {"title": step["tool"], "kind": "other"}
    if "paths" in step:
        call["locations"] = [{"path": stage.path(name)} for name in step["paths"]]
    if "input" in step:
        call["rawInput"] = step["input"]
    call_tool(stage, step, call, lambda: outcome(step.get("status", "completed"), step.get("output", "")))


def write(stage: Stage, step: Table) -> None:
    path, text = stage.path(step["write"]), step.get("text", "")

    def write_file() -> Table:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(encode_text(text))
        return outcome("completed")

    call_tool(stage, step, edit(f"Write {step['write']}", path, text), write_file)


def delete(stage: Stage, step: Table) -> None:
    path = stage.path(step["delete"])

    def delete_file() -> Table:
        os.remove(path)
        return outcome("completed")

    call_tool(stage, step, edit(f"Delete {step['delete']}", path, ""), delete_file)


def run(stage: Stage, step: Table) -> None:
    command = step["run"]

    def run_command() -> Table:
        return exited(stage, *stage.shared.processes.run_command(command, stage.session.cwd, stage.raise_if_ended))

    call_tool(stage, step, execution(command), run_command)


def execution(command: str) -> Table:
    return {"title": command, "kind": "execute", "rawInput": {"command": command}}


def exited(stage: Stage, exit_code: int | None, output: str) -> Table:
    stage.variables["output"] = output
    return {**outcome("completed" if exit_code == 0 else "failed", output), "rawOutput": {"exitCode": exit_code}}


def edit(title: str, path: str, new_text: str) -> Table:
    diff = {"type": "diff", "path": path, "oldText": current_text(path), "newText": new_text}
    return {"title": title, "kind": "edit", "locations": [{"path": path}], "content": [diff]}


def current_text(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read().decode("utf-8", "replace")


def outcome(status: str, output: str = "") -> Table:
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    return {"status": status, "content": content} if output else {"status": status}


def call_tool(stage: Stage, step: Table, call: Table, act: Callable[[], Table]) -> None:
    call_id = step.get("id") or f"call-{os.urandom(4).hex()}"
    call = {"toolCallId": call_id, **call, **{key: step[key] for key in ("title", "kind") if key in step}}
    if "meta" in step:
        call["_meta"] = step["meta"]

    def report(change: Table) -> None:
        stage.update({"sessionUpdate": "tool_call_update", "toolCallId": call_id, **change})

    asks = step.get("ask", "options" in step)
    leave_open = step.get("leave_open", False)
    stage.update({"sessionUpdate": "tool_call", **call, "status": "pending" if asks else "in_progress"})
    if asks:
        if not _is_allowed(stage, call, step.get("options", DEFAULT_OPTIONS)):
            if not leave_open:
                report(outcome("failed", "Permission denied"))
            stage.play(step.get("denied", []))
            return
        report(outcome("in_progress"))
    stage.play(step.get("during", []))
    stage.wait(seconds=step.get("duration", 0))
    try:
        ending = act()
    except (OSError, ToolFailed) as error:
        stage.variables["output"] = str(error)
        ending = outcome("failed", str(error))
    if leave_open is not True:
        report(ending)
    stage.play(step.get("allowed", []))


def _is_allowed(stage: Stage, call: Table, kinds_by_id: dict[str, str]) -> bool:
    options = [{"optionId": option_id, "name": option_id, "kind": kind} for option_id, kind in kinds_by_id.items()]
    match stage.request("session/request_permission", {"toolCall": call, "options": options}):
        case {"result": {"outcome": {"outcome": "selected", "optionId": str(chosen)}}}:
            stage.variables["answer"] = chosen
            return kinds_by_id.get(chosen, "").startswith("allow")
    stage.variables["answer"] = "cancelled"
    return False
