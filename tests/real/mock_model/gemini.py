"""Gemini generateContent, as Gemini CLI speaks it."""

from .script import HALF_WAY, sse, texts_of

USUAL_TOOLS = {"write_file", "run_shell_command", "read_file", "invoke_agent"}
ERROR_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}


def serves(path):
    return path.endswith((":generateContent", ":streamGenerateContent"))


def tools(body):
    return {
        function["name"]: function.get("parametersJsonSchema", {}).get("properties", {})
        for group in body.get("tools") or []
        for function in group.get("functionDeclarations", [])
    }


def user_texts(body):
    return [text for turn in body["contents"] if turn.get("role") == "user" for text in texts_of(turn["parts"])]


def error(reply):
    status = ERROR_STATUSES.get(reply.status, "INTERNAL")
    return {"error": {"code": reply.status, "status": status, "message": reply.text}}


def whole(reply, calls, body):
    return _ending(reply.text, calls, reply.tokens)


def stream(reply, calls, body):
    first, second = reply.halves
    if first:
        yield sse({"candidates": [_candidate(first, [])]})
    yield HALF_WAY
    yield sse(_ending(second, calls, reply.tokens))


def _candidate(text, calls):
    parts = [{"text": text}] if text else []
    parts += [{"functionCall": {"name": call.name, "args": call.args}} for call in calls]
    return {"index": 0, "content": {"role": "model", "parts": parts}}


def _ending(text, calls, tokens):
    usage = {"promptTokenCount": tokens.input, "candidatesTokenCount": tokens.output, "totalTokenCount": tokens.total}
    return {"candidates": [_candidate(text, calls) | {"finishReason": "STOP"}], "usageMetadata": usage}
