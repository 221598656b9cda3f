"""An MCP server on stdio with one tool, `shout`."""

import json
import sys

SHOUT = {
    "name": "shout",
    "description": "Put a text in capitals",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}


def answer(method, params):
    match method:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "loud", "version": "1"}}
            return {"result": {"protocolVersion": params["protocolVersion"], **about}}
        case "tools/list":
            return {"result": {"tools": [SHOUT]}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": params["arguments"]["text"].upper()}]}}
        case "ping":
            return {"result": {}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params"))}
            print(json.dumps(reply), flush=True)
