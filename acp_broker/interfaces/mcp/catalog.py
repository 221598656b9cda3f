"""The tools as a model sees them. Every word is paid for in each of its requests, so there are few."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from mcp import types

from acp_broker.broker.operations import OPERATIONS
from acp_broker.contract.calls import AgentInfo
from acp_broker.support.text import one_line

_AGENTS_BYTES = 600
_ONLY_LOOK = ("wait", "status", "read")
_WAIT = {"type": "boolean", "description": "false returns at once"}
_ORDER = {
    "name": {"type": "string"},
    "after": {"type": "array", "items": {"type": "string"}, "description": "Names of tasks whose results it needs"},
}
_DELEGATE = (
    "Hand work to another coding agent and get its summary. It sees nothing of your conversation, so write a goal "
    "that stands alone: what to achieve and why, paths, what you know, limits, how to check it, what to report. "
    "Parallel edits are merged. Agents: "
)


def describe_tools(agents: Sequence[AgentInfo]) -> list[types.Tool]:
    task = _fields(
        "spawn",
        "goal",
        "agent",
        "cwd",
        "files",
        "role",
        "workspace",
        access="read for reviews and research",
        allow_commands="To run unsandboxed, as 'git push *'",
        verify="A command that must pass",
        reviewer="An agent that judges the work",
        timeout="Seconds",
    )
    tasks = {
        "type": "array",
        "description": "Several at once, in place of goal. Each takes the fields above, which are its defaults",
        "items": _object({**_fields("spawn", "goal", "agent"), **_ORDER}, "goal"),
    }
    part = {"type": "string", "enum": [*_fields("transcript", "part")["part"]["enum"], "diff"]}
    return [
        _tool("delegate", _DELEGATE + _list_agents(agents), {**task, "tasks": tasks, "wait": _WAIT}),
        _tool(
            "wait",
            "Wait for results. Without ids, for all that you have not had.",
            _fields("wait", "ids", "mode", "timeout"),
        ),
        _tool("status", "A run as it stands. Without id, recent runs.", _fields("status", "id")),
        _tool("steer", "Correct or add to a live run's goal.", _fields("steer", "id", "text"), "id", "text"),
        _tool("cancel", OPERATIONS["cancel"].summary, _fields("cancel", "id"), "id"),
        _tool(
            "answer",
            OPERATIONS["answer"].summary,
            _fields("answer", "id", "question", reply="allow, allow_for_run, deny, or text"),
            "id",
            "reply",
        ),
        _tool(
            "resume",
            "Continue an ended run, which remembers its work. Takes delegate's fields too.",
            {**_fields("resume", "id", text="What to do now"), "wait": _WAIT},
            "id",
        ),
        _tool(
            "read",
            "A page of a run's whole answer (default), log or diff.",
            {**_fields("transcript", "id", "cursor"), "part": part},
            "id",
        ),
        _tool("apply", OPERATIONS["apply"].summary, _fields("apply", "id"), "id"),
        _tool("undo", OPERATIONS["undo"].summary, _fields("undo", "id"), "id"),
    ]


def _tool(name: str, description: str, fields: dict[str, Any], *required: str) -> types.Tool:
    return types.Tool(
        name=name,
        description=description,
        input_schema=_object(fields, *required),
        annotations=types.ToolAnnotations(read_only_hint=name in _ONLY_LOOK),
        # Claude Code otherwise shows only the names until the model searches.
        _meta={"anthropic/alwaysLoad": True},
    )


def _object(fields: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": fields, **({"required": list(required)} if required else {})}


def _fields(operation: str, *plain: str, **described: str) -> dict[str, Any]:
    schemas = _schemas_of(operation)
    return {
        **{name: _cut_down(schemas[name]) for name in plain},
        **{name: {**_cut_down(schemas[name]), "description": text} for name, text in described.items()},
    }


@cache
def _schemas_of(operation: str) -> Any:
    return OPERATIONS[operation].params.model_json_schema()["properties"]


def _cut_down(schema: dict[str, Any]) -> dict[str, Any]:
    """The broker checks the bounds, and some providers refuse a union."""
    schema = schema.get("anyOf", [schema])[0]
    kept = {key: schema[key] for key in ("type", "enum") if key in schema}
    return kept | ({"items": _cut_down(schema["items"])} if "items" in schema else {})


def _list_agents(agents: Sequence[AgentInfo]) -> str:
    """The default first. Descriptions get shorter and then go, before any name does."""
    usable = sorted((agent for agent in agents if agent.available), key=lambda agent: not agent.default)
    names = [agent.name + (" (default)" if agent.default else "") for agent in usable]
    for width in (120, 60, 30):
        abouts = [one_line(agent.description, width) for agent in usable]
        text = "; ".join(f"{name}: {about}" if about else name for name, about in zip(names, abouts, strict=True))
        if len(text.encode()) <= _AGENTS_BYTES:
            return text or "none is installed. The user can run `acp-broker install claude`."
    shown = names[:_AGENTS_BYTES]
    while len(", ".join(shown).encode()) > _AGENTS_BYTES:
        shown.pop()
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(shown) < len(names) else "")
