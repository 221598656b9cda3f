"""The validator must be able to fail, or the other tests here prove nothing."""

import pytest

from tests.interop.schema import official_schema

PROMPT = {"sessionId": "s", "prompt": [{"type": "text", "text": "Go"}]}
CHUNK = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Hi"}}
PERMISSION = "session/request_permission"


def request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def notification(method, params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def response(**body):
    return {"jsonrpc": "2.0", "id": 1, **body}


@pytest.mark.parametrize(
    ("sender", "frame", "answers"),
    [
        ("client", request("session/prompt", PROMPT), None),
        ("client", request("_vendor/anything", {"any": "shape"}), None),
        ("client", notification("$/cancel_request", {"requestId": 1}), None),
        ("client", response(result={"outcome": {"outcome": "selected", "optionId": "yes"}}), PERMISSION),
        ("client", response(error={"code": -32601, "message": "Method not found"}), "fs/read_text_file"),
        ("agent", notification("session/update", {"sessionId": "s", "update": CHUNK}), None),
        ("agent", response(result={"stopReason": "end_turn"}), "session/prompt"),
    ],
)
def test_a_right_frame_passes(sender, frame, answers):
    assert official_schema().faults(frame, sender, answers) == []


@pytest.mark.parametrize(
    ("sender", "frame", "answers", "fault"),
    [
        ("client", request("session/new", {"cwd": "/"}), None, "'mcpServers' is a required"),
        ("client", request("session/new", PROMPT), None, "NewSessionRequest"),
        ("client", request("session/prompt", {**PROMPT, "prompt": [{"type": "text"}]}), None, "prompt[0]"),
        ("client", request("initialize", {"protocolVersion": "1"}), None, "protocolVersion"),
        ("client", request("initialize", {"protocolVersion": 1, "capabilities": {}}), None, "'capabilities'"),
        ("client", request("session/cancel", {"sessionId": "s"}), None, "no request for session/cancel"),
        ("client", request("session/steer", PROMPT), None, "no request for session/steer"),
        ("client", {**request("session/prompt", PROMPT), "jsonrpc": "1.0"}, None, "jsonrpc"),
        ("client", {**request("session/prompt", PROMPT), "id": [1]}, None, "RequestId"),
        ("client", response(result={"outcome": {"outcome": "selected"}}), PERMISSION, "RequestPermissionResponse"),
        ("client", response(error={"code": "bad", "message": "No"}), PERMISSION, "Error.code"),
        ("client", response(result={}, error={"code": 1, "message": "No"}), PERMISSION, "unexpected member 'result'"),
        ("agent", request("session/prompt", PROMPT), None, "the agent has no request"),
        ("agent", response(result={"stopReason": "tired"}), "session/prompt", "stopReason"),
    ],
)
def test_a_wrong_frame_is_rejected(sender, frame, answers, fault):
    assert fault in "\n".join(official_schema().faults(frame, sender, answers))


def test_a_response_is_matched_with_the_other_sides_request_and_only_once():
    asking = request(PERMISSION, {"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": []})
    answer = response(result={"outcome": {"outcome": "cancelled"}})
    conversation = [
        ("client", request("session/prompt", PROMPT)),
        ("agent", asking),
        ("client", answer),
        ("agent", response(result={"stopReason": "cancelled"})),
    ]
    schema = official_schema()
    assert [schema.conversation_faults(conversation, side) for side in ("client", "agent")] == [[], []]
    (fault,) = schema.conversation_faults([*conversation, ("client", answer)], "client")
    assert fault.startswith("answers no open request")
