"""Whether what a client sends now is what the recorded one sent."""

import json

from .session import prompt_text
from .wire import Table

COMPARED_PARAMS = ("sessionId", "modeId", "modelId", "configId", "value")


def gist_of_call(frame: Table) -> str:
    params = frame.get("params")
    given = [f"{key}={params[key]!r}" for key in COMPARED_PARAMS if isinstance(params, dict) and key in params]
    return f"{frame['method']}({', '.join(given)})"


def gist_of_answer(frame: Table, request: Table) -> str:
    """Only a decision matters to what the agent does next; which option stood for it does not."""
    match request, frame:
        case {"method": "session/request_permission", "params": {"options": list(options)} as params}, _:
            match frame:
                case {"result": {"outcome": {"optionId": chosen}}}:
                    kinds = [str(each.get("kind")) for each in options if each.get("optionId") == chosen]
                case _:
                    kinds = []
            verdict = "permission" if any(kind.startswith("allow") for kind in kinds) else "a denial"
            return f"{verdict} for {_title(params)!r}"
        case {"method": "elicitation/create"}, {"result": {"action": "accept"} as result}:
            return f"the answer {json.dumps(result.get('content'), sort_keys=True, ensure_ascii=False)}"
        case {"method": "elicitation/create"}, _:
            return "no answer to the question"
    return f"{'an error' if 'error' in frame else 'a result'} for {request['method']}"


def difference_in_prompt(recorded: Table, sent: Table) -> str | None:
    try:
        before, now = (prompt_text(frame["params"]).split("\n") for frame in (recorded, sent))
    except (KeyError, TypeError):
        return None
    for number, (old, new) in enumerate(zip([*before, None], [*now, None], strict=False), 1):
        if old != new:
            return f"the prompt's line {number} was {_quote(old)}, and is now {_quote(new)}"
    return None


def _title(params: Table) -> object:
    call = params.get("toolCall")
    return call.get("title") or call.get("toolCallId") if isinstance(call, dict) else None


def _quote(line: str | None) -> str:
    return "absent" if line is None else f"{line!r:.300}"
