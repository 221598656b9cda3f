"""The least that an ACP agent can be. A goal that says `chunks=N` or `tools=N` gets a turn of that size."""

import json
import re
import sys

out = sys.stdout


def send(**message):
    out.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def stream(count):
    # Encoded once, so that the client is what gets measured.
    chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "word %d "}}
    frame = json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": chunk}})
    for index in range(count):
        out.write(frame % index + "\n")


def call_tools(count):
    for index in range(count):
        call, path = f"call-{index}", f"src/module_{index}.py"
        say(f"Next is {path}. ")
        if index % 2:
            before = "".join(f"value_{line} = {index}\n" for line in range(5 + index % 40))
            result = {"type": "diff", "path": path, "oldText": before, "newText": before + "done = True\n"}
            update("tool_call", toolCallId=call, title=f"Edit {path}", kind="edit", locations=[{"path": path}])
        else:
            result = {"type": "content", "content": {"type": "text", "text": "passed\n" * (index % 60)}}
            command = f"pytest {path}"
            update("tool_call", toolCallId=call, title=command, kind="execute", rawInput={"command": command})
        update("tool_call_update", toolCallId=call, status="in_progress")
        update("tool_call_update", toolCallId=call, status="completed", content=[result])


for line in sys.stdin:
    request = json.loads(line)
    result = {}
    match request.get("method"):
        case "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {}}
        case "session/new":
            result = {"sessionId": "s"}
        case "session/prompt":
            for kind, count in re.findall(r"(chunks|tools)=(\d+)", line):
                (stream if kind == "chunks" else call_tools)(int(count))
            say("Done.")
            result = {"stopReason": "end_turn"}
    if "id" in request:
        send(id=request["id"], result=result)
        out.flush()
