"""OpenAI Chat Completions, as opencode and Hermes speak it."""

import json

from .script import HALF_WAY, fresh_id, sse, texts_of

USUAL_TOOLS = {"write", "bash", "read", "task"}


def serves(path):
    return path.endswith("/chat/completions")


def tools(body):
    functions = [tool["function"] for tool in body.get("tools") or []]
    return {function["name"]: function.get("parameters", {}).get("properties", {}) for function in functions}


def user_texts(body):
    return [text for turn in body["messages"] if turn["role"] == "user" for text in texts_of(turn["content"])]


def error(reply):
    return {"error": {"message": reply.text, "type": reply.error_code or "api_error", "code": reply.error_code}}


def whole(reply, calls, body):
    message = {"role": "assistant", "content": reply.text}
    if calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": fresh_id("call"),
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.args)},
            }
            for index, call in enumerate(calls)
        ]
    tokens = reply.tokens
    return {
        "object": "chat.completion",
        "id": fresh_id("chatcmpl"),
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": tokens.input, "completion_tokens": tokens.output, "total_tokens": tokens.total},
    }


def stream(reply, calls, body):
    completion = whole(reply, calls, body) | {"object": "chat.completion.chunk"}
    (choice,) = completion["choices"]

    def chunk(delta, finish_reason=None, usage=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return sse(completion | {"choices": choices, "usage": usage})

    first, second = reply.halves
    yield chunk({"role": "assistant", "content": first})
    yield HALF_WAY
    yield chunk(choice["message"] | {"content": second})
    yield chunk({}, choice["finish_reason"], completion["usage"])
    yield "data: [DONE]\n\n"
