"""The tools as an MCP server, for every revision of the protocol that the SDK speaks."""

from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.session import ServerSession

from acp_broker.contract import calls
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.model import Input
from acp_broker.interfaces.mcp import replies
from acp_broker.interfaces.mcp.backend import Backend, InputNeeded
from acp_broker.interfaces.mcp.catalog import describe_tools
from acp_broker.interfaces.mcp.tools import Tools
from acp_broker.interfaces.mcp.waiting import Call
from acp_broker.version import VERSION

# Codex gives up on a call at 300 s whatever its progress, and many other hosts at 60 s.
PATIENCE = {"claude-code": 280.0, "codex-mcp-client": 280.0}
USUAL_PATIENCE = 50.0
_MAX_ROUNDS = 5
"""Hosts bound how often one call may come back for input."""


class _Paused(Input):
    """What a call that ended for input needs in order to go on."""

    deadline: float
    rounds: int = 0
    ids: list[str] = []


def make_server(backend: Backend) -> Server[Any]:
    tools = Tools(backend)

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        agents = calls.Agents.model_validate(await backend.call("agents", {})).agents
        return types.ListToolsResult(tools=describe_tools(agents))

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        session = context.session
        paused = _Paused(deadline=anyio.current_time() + _patience_of(session))
        if params.request_state:
            paused = _Paused.model_validate_json(params.request_state)
        call = Call(paused.deadline, session.report_progress, paused.rounds < _MAX_ROUNDS, paused.ids)
        try:
            await backend.meet(session, params)
            return await tools.use(params.name, params.arguments or {}, call)
        except BrokerError as error:
            return replies.failure(str(error))
        except InputNeeded as needed:
            paused = _Paused(deadline=call.deadline, rounds=paused.rounds + 1, ids=call.ids)
            return types.InputRequiredResult(input_requests=needed.requests, request_state=paused.model_dump_json())

    return Server("acp-broker", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)


def _patience_of(session: ServerSession) -> float:
    host = session.client_params
    return PATIENCE.get(host.client_info.name if host else "", USUAL_PATIENCE)
