"""OpenAI Responses, as Codex speaks it."""

import json

from . import openai_chat
from .script import HALF_WAY, fresh_id, texts_of, typed_sse

USUAL_TOOLS = {"apply_patch", "exec_command", "spawn_agent"}

error = openai_chat.error


def serves(path):
    return path.endswith("/responses")


def tools(body):
    # Codex's title and approval-review requests can offer tools; their output schema gives them away.
    if body.get("text", {}).get("format", {}).get("schema"):
        return {}
    groups = [*body.get("tools", []), *(tool for item in body["input"] for tool in item.get("tools", []))]
    return {
        tool.get("name", tool["type"]): tool.get("parameters", {}).get("properties", {})
        for group in groups
        for tool in group.get("tools", [group])
    }


def user_texts(body):
    return [text for item in body["input"] if item.get("role") == "user" for text in texts_of(item["content"])]


def whole(reply, calls, body):
    output = [_call_item(call) for call in calls]
    if reply.text:
        content = [{"type": "output_text", "text": reply.text}]
        output.insert(0, {"type": "message", "id": fresh_id("msg"), "role": "assistant", "content": content})
    tokens = reply.tokens
    return {
        "id": fresh_id("resp"),
        "model": body["model"],
        "output": output,
        "usage": {"input_tokens": tokens.input, "output_tokens": tokens.output, "total_tokens": tokens.total},
    }


def stream(reply, calls, body):
    response = whole(reply, calls, body)
    yield typed_sse("response.created", response={"id": response["id"]})
    if not reply.text:
        yield HALF_WAY
    for index, item in enumerate(response["output"]):
        if item["type"] == "message":
            first, second = reply.halves
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            yield typed_sse("response.output_item.added", output_index=index, item=item | {"content": []})
            yield typed_sse("response.output_text.delta", delta=first, **place)
            yield HALF_WAY
            yield typed_sse("response.output_text.delta", delta=second, **place)
        else:
            yield typed_sse("response.output_item.added", output_index=index, item=item)
        yield typed_sse("response.output_item.done", output_index=index, item=item)
    yield typed_sse("response.completed", response=response)


def _call_item(call):
    item = {"id": fresh_id("fc"), "call_id": fresh_id("call"), "name": call.name, "status": "completed"}
    if call.namespace:
        item["namespace"] = call.namespace
    if call.name == "tool_search":
        return item | {"type": "tool_search_call", "execution": "client", "arguments": call.args}
    if isinstance(call.args, str):
        return item | {"type": "custom_tool_call", "input": call.args}
    return item | {"type": "function_call", "arguments": json.dumps(call.args)}
