"""Steps that tell or ask the client something."""

import json

from ..session import text_chunk
from ..stage import Stage
from ..wire import Table, encode_text

CONTEXT_WINDOW_TOKENS = 200_000
USAGE_FIELDS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "thought": "thoughtTokens",
    "cached_read": "cachedReadTokens",
    "cached_write": "cachedWriteTokens",
}


def message_chunk(text: str, step: Table, kind: str = "agent_message_chunk") -> Table:
    chunk = text_chunk(kind, text)
    if "id" in step:
        chunk["messageId"] = step["id"]
    if "meta" in step:
        chunk["_meta"] = step["meta"]
    return chunk


def say(stage: Stage, step: Table) -> None:
    _stream(stage, step, message_chunk(step["say"], step))


def think(stage: Stage, step: Table) -> None:
    _stream(stage, step, message_chunk(step["think"], step, "agent_thought_chunk"))


def _stream(stage: Stage, step: Table, chunk: Table) -> None:
    repeat = step.get("repeat", 1)
    if "pace" not in step:
        stage.update(chunk, repeat)
        return
    for _ in range(repeat):
        stage.update(chunk)
        stage.wait(seconds=step["pace"])


def notice(stage: Stage, step: Table) -> None:
    match stage.shared.client_capabilities:
        case {"session": {"notices": dict()}}:
            stage.update({"sessionUpdate": "notice", "severity": "warning", "title": step["notice"]})
        case _:
            stage.update(message_chunk(step["notice"], {"meta": {"claudeCode": {"kind": "warning"}}}))


def plan(stage: Stage, step: Table) -> None:
    done = step.get("done", 0)
    entries = [
        {
            "content": content,
            "priority": "medium",
            "status": "completed" if index < done else "in_progress" if index == done else "pending",
        }
        for index, content in enumerate(step["plan"])
    ]
    stage.update({"sessionUpdate": "plan", "entries": entries})


def usage(stage: Stage, step: Table) -> None:
    tokens = {USAGE_FIELDS[name]: count for name, count in {"input": 0, "output": 0, **step["usage"]}.items()}
    total = sum(tokens.values())
    stage.result["usage"] = {**tokens, "totalTokens": total}
    report: Table = {"sessionUpdate": "usage_update", "used": total, "size": CONTEXT_WINDOW_TOKENS}
    if "cost" in step:
        report["cost"] = {"amount": step["cost"], "currency": "USD"}
    stage.update(report)


def question(stage: Stage, step: Table) -> None:
    field = {"type": "string", **({"enum": step["choices"]} if "choices" in step else {})}
    form = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
    match stage.request("elicitation/create", {"mode": "form", "message": step["question"], "requestedSchema": form}):
        case {"result": {"action": "accept", "content": {"answer": answer}}}:
            branch = "answered"
        case _:
            answer, branch = "", "declined"
    stage.variables["answer"] = str(answer)
    stage.play(step.get(branch, []))


def update(stage: Stage, step: Table) -> None:
    # Kept out of the history, which has to stay well formed.
    stage.wire.write(stage.session.encode_update(step["update"]))


def request(stage: Stage, step: Table) -> None:
    response = stage.request(step["request"], step.get("params", {}))
    stage.variables["answer"] = json.dumps(response.get("error", response.get("result")), ensure_ascii=False)


def raw(stage: Stage, step: Table) -> None:
    content = step["raw"]
    stage.wire.write(encode_text(content) if isinstance(content, str) else bytes(content))
