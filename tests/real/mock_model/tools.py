"""Vendor-neutral tool calls, each resolved against the tools that a request offers.

A tool that is not on offer is called all the same, under its usual name. A real model can do
that too, and a test of an access level has to see the agent refuse it.
"""

import shlex
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Tool:
    """A call by the agent's own tool name. A string for `args` is the input of a freeform tool."""

    name: str
    args: dict | str = field(default_factory=dict)
    namespace: str | None = None

    def resolve(self, offer):
        return self


@dataclass(frozen=True)
class Offer:
    """The tools of one request: the parameter names of each, and its wire format's usual names."""

    parameters: dict
    usual: set

    def pick(self, *names):
        return next(name for known in (self.parameters, self.usual) for name in names if name in known)

    def path_key(self, name):
        return next((key for key in ("filePath", "path") if key in self.parameters.get(name, ())), "file_path")


@dataclass(frozen=True)
class Write:
    path: str | Path
    content: str = "hello\n"

    def resolve(self, offer):
        name = offer.pick("Write", "write_file", "write", "apply_patch")
        if name != "apply_patch":
            return Tool(name, {offer.path_key(name): str(self.path), "content": self.content})
        added = [f"+{line}" for line in self.content.splitlines()]
        patch = "\n".join(["*** Begin Patch", f"*** Add File: {self.path}", *added, "*** End Patch\n"])
        return Tool(name, {"patchText": patch} if "patchText" in offer.parameters.get(name, ()) else patch)


@dataclass(frozen=True)
class Shell:
    command: str
    escalate: bool = False  # ask to leave the sandbox; only Codex has one

    def resolve(self, offer):
        name = offer.pick("Bash", "run_shell_command", "bash", "terminal", "exec_command")
        if name != "exec_command":
            described = {"description": "Run a command"} if "description" in offer.parameters.get(name, ()) else {}
            return Tool(name, {"command": self.command, **described})
        # Codex's longest wait; past it the command goes on in the background.
        args = {"cmd": self.command, "yield_time_ms": 30_000}
        if self.escalate:
            args |= {"sandbox_permissions": "require_escalated", "justification": "The task needs it."}
        return Tool(name, args)


@dataclass(frozen=True)
class Read:
    path: str | Path

    def resolve(self, offer):
        name = offer.pick("Read", "read_file", "read", "exec_command")
        if name == "exec_command":
            return Shell(f"cat {shlex.quote(str(self.path))}").resolve(offer)
        return Tool(name, {offer.path_key(name): str(self.path)})


@dataclass(frozen=True)
class Subagent:
    """Start the agent's own subagent. A script's marker in `prompt` drives it."""

    prompt: str

    def resolve(self, offer):
        task = {"description": "Help out", "prompt": self.prompt}
        calls = {
            "Agent": Tool("Agent", {**task, "subagent_type": "general-purpose", "run_in_background": False}),
            "task": Tool("task", {**task, "subagent_type": "general"}),
            "invoke_agent": Tool("invoke_agent", {"agent_name": "generalist", "prompt": self.prompt}),
            "delegate_task": Tool("delegate_task", {"goal": self.prompt}),
            "spawn_agent": Tool("spawn_agent", {"message": self.prompt}, "multi_agent_v1"),
        }
        return calls[offer.pick(*calls)]


@dataclass(frozen=True)
class Mcp:
    server: str
    tool: str
    args: dict = field(default_factory=dict)

    def resolve(self, offer):
        # Codex and Claude list MCP tools only after a search, but take a call without one.
        if "exec_command" in offer.usual:
            return Tool(self.tool, self.args, f"mcp__{self.server}".replace("-", "_"))
        names = [f"mcp__{self.server}__{self.tool}", f"mcp_{self.server}_{self.tool}", f"{self.server}_{self.tool}"]
        return Tool(next((name for name in names if name in offer.parameters), names[0]), self.args)
