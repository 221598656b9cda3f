"""Call `delegate` as a lead's model would, for a stub lead to run: delegate_tool.py FOLDER_OF_LOGS AGENT GOAL"""

import asyncio
import json
import sys
from pathlib import Path


async def delegate(logs, agent, goal):
    # Of the stubs, only the lead is given a server.
    received = [json.loads(line) for log in Path(logs).glob("*.log") for line in log.read_text().splitlines()]
    *_, server = (server for frame in received for server in frame.get("params", {}).get("mcpServers", ()))
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(server["command"], *server["args"], **pipes)

    def send(**message):
        process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "lead", "version": "1"}}
    send(id=1, method="initialize", params=hello)
    await process.stdout.readline()
    send(method="notifications/initialized")
    send(id=2, method="tools/call", params={"name": "delegate", "arguments": {"agent": agent, "goal": goal}})
    print(json.loads(await process.stdout.readline())["result"]["content"][0]["text"])
    process.stdin.close()
    await process.wait()


asyncio.run(delegate(*sys.argv[1:]))
