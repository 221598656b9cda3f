"""Checking ACP frames, of either side, by the official schema.

The schema's own root accepts any params for any method, as an extension. So each frame is held to the definition
for its very method, and a response to that for the request it answers.
"""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

from tests.interop.tools import SDK, npm_file

PEER = {"client": "agent", "agent": "client"}
_KINDS = ("Request", "Response", "Notification")
_MEMBERS = {
    "Request": {"jsonrpc", "id", "method", "params"},
    "Notification": {"jsonrpc", "method", "params"},
    "Response": {"jsonrpc", "id", "result"},
    "Error": {"jsonrpc", "id", "error"},
}


class Schema:
    def __init__(self, document):
        self._definitions = document["$defs"]
        # x-side is the side that handles the method.
        self._names = {
            (definition["x-method"], kind, side): name
            for name, definition in self._definitions.items()
            if "x-method" in definition
            for kind in _KINDS
            if name.endswith(kind)
            for side in (PEER if definition["x-side"] == "protocol" else [definition["x-side"]])
        }

    def faults(self, frame, sender, answers=None):
        """What is wrong with a frame from the "client" or the "agent". `answers` is the method of its request."""
        kind = _kind_of(frame)
        faults = [f"unexpected member {name!r}" for name in sorted(frame.keys() - _MEMBERS[kind])]
        if frame.get("jsonrpc") != "2.0":
            faults.append("jsonrpc is not '2.0'")
        if kind != "Notification":
            faults += self._against("RequestId", frame["id"]) if "id" in frame else ["no id"]
        if kind == "Error":
            return faults + self._against("Error", frame["error"])
        if kind == "Response":
            method, handler, body = answers, sender, "result"
        else:
            method, handler, body = frame["method"], PEER[sender], "params"
        if method is None:
            return [*faults, "answers no open request"]
        if method.startswith("_"):  # an extension, whose shape is its owner's business
            return faults
        if (name := self._names.get((method, kind, handler))) is None:
            return [*faults, f"the {sender} has no {kind.lower()} for {method}"]
        return faults + self._against(name, frame.get(body), closed=True)

    def conversation_faults(self, conversation, sender):
        """The faults in what `sender` sent, given the (sender, frame) pairs of both sides in order."""
        asked, faults = {}, []
        for side, frame in conversation:
            answers = None
            if _kind_of(frame) == "Request":
                asked[side, frame["id"]] = frame["method"]
            elif "method" not in frame:
                answers = asked.pop((PEER[side], frame.get("id")), None)
            if side == sender:
                faults += [f"{fault}, in {json.dumps(frame)[:300]}" for fault in self.faults(frame, side, answers)]
        return faults

    def _against(self, name, value, closed=False):
        # ACP reserves every name at the root of its types, so an unknown one there is a misspelling.
        schema = {"$defs": self._definitions, "$ref": f"#/$defs/{name}", "unevaluatedProperties": not closed}
        errors = Draft202012Validator(schema).iter_errors(value)
        return [f"{name}{error.json_path[1:]}: {error.message}" for error in errors]


@cache
def official_schema():
    return Schema(json.loads(npm_file(f"{SDK}/schema/v1/schema.json").read_bytes()))


def conversation_in(transcript):
    """The (sender, frame) pairs in a run's transcript. The broker is the client."""
    senders = {"sent": "client", "received": "agent"}
    entries = map(json.loads, Path(transcript).read_bytes().splitlines())
    return [(senders[entry["type"]], entry["frame"]) for entry in entries if entry["type"] in senders]


def _kind_of(frame):
    if "method" in frame:
        return "Request" if "id" in frame else "Notification"
    return "Error" if "error" in frame else "Response"
