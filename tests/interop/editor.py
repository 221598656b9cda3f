"""An editor for the tests of `acp-broker acp`."""

import json
from pathlib import Path

import anyio

from acp_broker.broker.remote import call_broker
from tests.support import Client, wait_until

ECHO = {"steps": [{"say": "{prompt}"}]}
SUBAGENTS = {"subagents": {}}


class Editor(Client):
    """`wire` has the frames of both sides, in order."""

    def __init__(self, lab, lead, *flags, offers=None, name="test-editor", opens=True):
        self.wire = []
        self.lab, self.lead = lab, lead
        super().__init__(lab.start("acp", "-a", lead, *flags, stderr=None))
        self.hello = {"protocolVersion": 1, "clientCapabilities": offers or {}}
        self.hello["clientInfo"] = {"name": name, "version": "1"}
        if opens:
            self.offer = self.call("initialize", **self.hello)
            self.session = self.open(lab.workspace)

    def open(self, cwd):
        return self.call("session/new", cwd=str(cwd), mcpServers=[])["sessionId"]

    def send(self, line):
        self.wire.append(("client", json.loads(line)))
        super().send(line)

    def post(self, **members):
        self.send(json.dumps({"jsonrpc": "2.0", **members}).encode())

    def prompt(self, text):
        return self.begin("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": text}])

    def stop_reason(self, request_id):
        return self.response(request_id)["result"]["stopReason"]

    def ask(self, text):
        """What is said in a whole turn."""
        before = len(self.said)
        assert self.stop_reason(self.prompt(text)) == "end_turn"
        return self.said[before:]

    def cancel(self, session=None):
        self.post(method="session/cancel", params={"sessionId": session or self.session})

    def request(self, method):
        return self.take(lambda message: message.get("method") == method)

    def choose(self, request, option):
        self.post(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": option}})

    def updates(self, kind, session=None):
        sent = [frame["params"] for _, frame in self.wire if frame.get("method") == "session/update"]
        own = [params["update"] for params in sent if params["sessionId"] == (session or self.session)]
        return [update for update in own if update["sessionUpdate"] == kind]

    @property
    def said(self):
        return "".join(update["content"]["text"] for update in self.updates("agent_message_chunk"))

    def is_answered(self, request_id):
        return any(
            side == "agent" and frame.get("id") == request_id for side, frame in self.wire if "method" not in frame
        )

    async def knock(self, method, /, **params):
        """Call the broker as the tools of the newest session's lead do."""
        received = [frame.get("params", {}) for frame in self.lab.received(self.lead)]
        doors = [params["mcpServers"][-1]["args"][-1] for params in received if "mcpServers" in params]
        return await call_broker(Path(doors[-1]), method, params)

    def as_lead(self, method, /, **params):
        return anyio.run(lambda: self.knock(method, **params))

    def spawn(self, agent, **fields):
        return self.as_lead("spawn", goal="Help", agent=agent, **fields)["id"]

    def status(self, run_id):
        """By `list`, which does not count as the lead having had the result."""
        return next(run["status"] for run in self.as_lead("list")["runs"] if run["id"] == run_id)

    def until(self, run_id, status):
        wait_until(lambda: self.status(run_id) == status)

    def _read(self):
        for line in self.process.stdout:
            self.wire.append(("agent", frame := json.loads(line)))
            self._incoming.put(frame)


def gate(lab, name):
    return {"wait_for_file": str(lab.root / name)}
