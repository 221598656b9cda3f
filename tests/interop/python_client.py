"""An editor on the official Python SDK. It does what typescript_client.mjs does, and prints the same report."""

import asyncio
import json
import os
import sys

import acp
from acp import schema

report = {"said": "", "asked": [], "stopReasons": [], "states": []}


class Client:
    def __init__(self):
        self.has_second_child = asyncio.Event()
        self.is_cancelled = asyncio.Event()

    async def request_permission(self, session_id, tool_call, options, **_):
        report["asked"].append(tool_call.title)
        if "never" in tool_call.title:
            self.has_second_child.set()
            await self.is_cancelled.wait()
            return schema.RequestPermissionResponse(outcome={"outcome": "cancelled"})
        (chosen,) = (option.option_id for option in options if option.kind == "allow_once")
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            report["said"] += update.content.text
        elif update.session_update == "subagent_update" and update.state and update.state.state == "idle":
            report["states"].append(update.state.stop_reason)
            if update.state.stop_reason == "cancelled":
                self.is_cancelled.set()


async def main(command):
    client, cwd = Client(), os.getcwd()
    offers = schema.ClientCapabilities(subagents={})

    async def prompt(text):
        response = await agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text)])
        report["stopReasons"].append(response.stop_reason)

    async with acp.spawn_agent_process(client, *command, env=os.environ) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_capabilities=offers)
        session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id
        for text in ("GREET", "WRITE", "DELEGATE"):
            await prompt(text)
        stalled = asyncio.create_task(prompt("STALL"))
        await client.has_second_child.wait()
        await agent.cancel(session_id=session)
        await stalled
        await client.is_cancelled.wait()
    async with acp.spawn_agent_process(client, *command, env=os.environ) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_capabilities=offers)
        await agent.load_session(session_id=session, cwd=cwd, mcp_servers=[])
        await prompt("AGAIN")
    print(json.dumps(report))


asyncio.run(main(sys.argv[1:]))
