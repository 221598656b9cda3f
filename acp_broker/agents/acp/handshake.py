"""Bringing an agent from its start to a session that is set up as the run needs."""

import os
import re
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from acp_broker.agents.acp.options import unsettable
from acp_broker.agents.acp.shapes import at, text_at
from acp_broker.agents.acp.updates import Updates
from acp_broker.agents.environment import own_config
from acp_broker.agents.failure import AgentFailure, hint_for
from acp_broker.agents.recipe import Started
from acp_broker.contract.config import McpServer
from acp_broker.rpc.errors import RpcError
from acp_broker.version import VERSION

PROTOCOL_VERSION = 1


class Handshake:
    def __init__(self, started: Started, updates: Updates, call: Callable[[str, Any], Awaitable[Any]]) -> None:
        self.offer: Any = None
        """The agent's answer to `initialize`."""
        self._started = started
        self._dialect = started.agent.adapter.dialect
        self._updates = updates
        self._call = call

    def supports(self, capability: str) -> bool:
        return isinstance(at(self.offer, f"agentCapabilities.sessionCapabilities.{capability}"), dict)

    @property
    def restore_method(self) -> str | None:
        if self.supports("resume"):
            return "session/resume"
        return "session/load" if at(self.offer, "agentCapabilities.loadSession") is True else None

    async def perform(self, title: str) -> None:
        await self._initialize()
        needs = self._started.needs
        servers = [self._server(name, server) for name, server in needs.mcp_servers.items()]
        params = {"cwd": str(needs.workspace), "mcpServers": servers, **self._started.setup.session}
        if needs.earlier_session is None:
            opened = await self._call("session/new", params)
        elif self.restore_method:
            opened = await self._call(self.restore_method, {"sessionId": needs.earlier_session, **params})
        else:
            raise AgentFailure("resume", "The agent can no longer load a session.", "Hand the work to another agent.")
        self._updates.session_id = needs.earlier_session or text_at(opened, "sessionId")
        if self._updates.session_id is None:
            raise AgentFailure("protocol", "The agent's session/new gave no sessionId.", hint_for("protocol", None))
        self._updates.options.learn(opened)
        await self._apply_settings(self._updates.session_id)
        if self.supports("title") and not needs.is_checkup:
            # A session without a title costs a model request to make one up.
            with suppress(RpcError):
                await self._call("session/set_title", {"sessionId": self._updates.session_id, "title": title})

    def describe_credential(self) -> str | None:
        """In the agent's own words, or else as far as its settings and environment show. Never a value."""
        if self._updates.credential:
            return self._updates.credential
        pattern, names = self._dialect.credential_in_config, self._started.secret_names
        chosen = re.search(pattern, own_config(self._started.agent)) if pattern else None
        kind = chosen[1] if chosen else text_at(self.offer, self._dialect.credential_path)
        keys = f"{', '.join(names)} in its environment" if names else None
        return ", with ".join(filter(None, (kind, keys))) or (
            "its own login" if self._started.agent.adapter.login else None
        )

    async def _initialize(self) -> None:
        questions: dict[str, Any] = {"elicitation": {"form": {}}} if self._started.needs.can_ask else {}
        params = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": {"name": "acp-broker", "version": VERSION},
            "clientCapabilities": {"session": {"notices": {}}, **questions},
        }
        self.offer = await self._call("initialize", params)
        if (version := at(self.offer, "protocolVersion")) not in (PROTOCOL_VERSION, None):
            message = f"The agent speaks ACP version {version!r}, and the broker version {PROTOCOL_VERSION}."
            raise AgentFailure("protocol", message, "Use a release of the agent that speaks version 1.")

    async def _apply_settings(self, session_id: str) -> None:
        needs, options = self._started.needs, self._updates.options
        # The mode is last, since a change of model can change it.
        wanted = {
            "model": None if self._dialect.model_in_setup else needs.model,
            "effort": needs.effort,
            "mode": self._started.setup.mode,
        }
        for name, value in wanted.items():
            if value:
                await options.choose(self._call, session_id, name, value)
        model = options.current("model") or ""
        if needs.model and needs.model not in (model, model.partition(":")[2]):
            raise unsettable("model", needs.model, f"the agent is on {model!r}")
        is_fallback = self._dialect.fallback_model and re.search(self._dialect.fallback_model, model)
        if is_fallback and not needs.model and model not in own_config(self._started.agent):
            message = f"The agent chose the hosted model {model}, which you did not ask for: yours has no key."
            hint = f"{hint_for('auth', self._started.agent.adapter.login)} To use that model, name it in `model`."
            raise AgentFailure("auth", message, hint)

    def _server(self, name: str, server: McpServer) -> dict[str, Any]:
        def pairs(values: dict[str, str]) -> list[dict[str, str]]:
            return [{"name": key, "value": value} for key, value in values.items()]

        own_name = self._dialect.mcp_name_prefix + name
        if server.command:
            program, *arguments = server.command
            env = {key: os.environ[key] for key in server.pass_env if key in os.environ} | server.env
            command = shutil.which(os.path.expanduser(program)) or program
            return {"name": own_name, "command": command, "args": arguments, "env": pairs(env)}
        if at(self.offer, "agentCapabilities.mcpCapabilities.http") is not True:
            message = f"The agent takes no MCP servers over HTTP, such as {name}."
            raise AgentFailure("launch", message, "Give the server a command, or use another agent.")
        return {"type": "http", "name": own_name, "url": server.url, "headers": pairs(server.headers)}
