"""Anthropic Messages, as Claude Code speaks it."""

import json

from .script import HALF_WAY, fresh_id, texts_of, typed_sse

USUAL_TOOLS = {"Write", "Bash", "Read", "Agent"}
ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def serves(path):
    return path.endswith("/messages")


def tools(body):
    return {tool["name"]: tool.get("input_schema", {}).get("properties", {}) for tool in body.get("tools") or []}


def user_texts(body):
    return [text for turn in body["messages"] if turn["role"] == "user" for text in texts_of(turn["content"])]


def error(reply):
    return {"type": "error", "error": {"type": ERROR_TYPES.get(reply.status, "api_error"), "message": reply.text}}


def whole(reply, calls, body):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": fresh_id("toolu"), "name": call.name, "input": call.args} for call in calls]
    return {
        "type": "message",
        "id": fresh_id("msg"),
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": reply.tokens.input, "output_tokens": reply.tokens.output},
    }


def stream(reply, calls, body):
    message = whole(reply, calls, body)
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield typed_sse("message_start", message=message | opening)
    if not reply.text:
        yield HALF_WAY
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            first, second = reply.halves
            yield typed_sse("content_block_start", index=index, content_block=block | {"text": ""})
            yield _delta(index, type="text_delta", text=first)
            yield HALF_WAY
            yield _delta(index, type="text_delta", text=second)
        else:
            yield typed_sse("content_block_start", index=index, content_block=block | {"input": {}})
            yield _delta(index, type="input_json_delta", partial_json=json.dumps(block["input"]))
        yield typed_sse("content_block_stop", index=index)
    yield typed_sse("message_delta", delta={"stop_reason": message["stop_reason"]}, usage=message["usage"])
    yield typed_sse("message_stop")


def _delta(index, **delta):
    return typed_sse("content_block_delta", index=index, delta=delta)
