"""Finding a JSON value in an answer, and holding it to a schema."""

import json
import re
import signal
import sys
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from acp_broker.contract.errors import InvalidInput
from acp_broker.rpc.framing import decode
from acp_broker.support.text import clip

MAX_OUTPUT_CHARS = 250_000
UNUSABLE = "the schema cannot be used"
_MAX_DEPTH = 50
_TIME_LIMIT = 60


def check_schema(schema: dict[str, Any]) -> None:
    try:
        _check_depth(schema)
        json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise InvalidInput(f"output_schema: at {error.json_path}: {clip(error.message, 300)}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"output_schema: not JSON: {error}") from None


async def mismatch_apart(value: Any, schema: dict[str, Any]) -> str | None:
    """In a process of its own: `uniqueItems` or a `pattern` can take minutes, and no other run may wait for that."""
    import anyio

    done = await anyio.run_process(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([value, schema]).encode(),
        check=False,
        start_new_session=True,
    )
    return f"{UNUSABLE}: checking took over {_TIME_LIMIT} s" if done.returncode else done.stdout.decode() or None


def mismatch(value: Any, schema: dict[str, Any]) -> str | None:
    try:
        check_schema(schema)
        # An empty registry, so that a $ref never makes us fetch a URL.
        error = best_match(validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(value))
    except (InvalidInput, Unresolvable, RecursionError) as fault:
        return f"{UNUSABLE}: {fault}"
    return f"at {error.json_path}: {clip(error.message, 500)}" if error else None


def find_json(answer: str) -> Any:
    """The whole answer, its last fenced block, or the last object or array in it. Raises ValueError if none is JSON."""
    for text in (answer, *re.findall(r"(?ms)^```(?:json)?[ \t]*\r?\n(.*?)^```", answer)[-1:]):
        with suppress(ValueError):
            return _check_depth(decode(text.encode()))
    try:
        return _check_depth(decode(_last_bracketed(answer).encode()))
    except ValueError as error:
        raise ValueError(f"the last message holds no JSON that can be read: {error}") from None


def _last_bracketed(text: str) -> str:
    """Brackets are matched before anything is parsed, so that a piece of a malformed value never passes for it."""
    found, position = "", 0
    while opening := re.compile(r'\{\s*["}]|\[\s*[\[{"\]\d-]').search(text, position):
        depth, position = 0, len(text)
        for token in re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]').finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                position = token.end()
                break
        found = text[opening.start() : position]
    return found


def _check_depth(value: Any) -> Any:
    level = [value]
    for _ in range(_MAX_DEPTH):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in nested for item in items]
    if level:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    return value


if __name__ == "__main__":
    signal.alarm(_TIME_LIMIT)
    sys.stdout.buffer.write((mismatch(*json.load(sys.stdin.buffer)) or "").encode())
