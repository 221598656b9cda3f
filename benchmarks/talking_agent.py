"""An agent that streams 50 chunks a second for two minutes and takes steers, on as little CPU as it can."""

import json
import os
import select
import time

INTERVAL = 1 / 50
UPDATE = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "word "}}
RESULTS = {
    "initialize": {"protocolVersion": 1, "_meta": {"steering": {"supported": True}}},
    "session/new": {"sessionId": "s"},
    "_session/steering": {"outcome": "injected"},
}


def frame(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


chunk = frame(method="session/update", params={"sessionId": "s", "update": UPDATE})
due, unread, end = None, b"", time.monotonic() + 120
while time.monotonic() < end:
    if not select.select([0], [], [], due and max(due - time.monotonic(), 0))[0]:
        os.write(1, chunk)
        due += INTERVAL
        continue
    if not (data := os.read(0, 1 << 16)):
        break
    *lines, unread = (unread + data).split(b"\n")
    for request in map(json.loads, lines):
        if request["method"] == "session/prompt":
            due = time.monotonic()
        elif request["method"] in RESULTS:
            os.write(1, frame(id=request["id"], result=RESULTS[request["method"]]))
