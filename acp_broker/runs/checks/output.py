"""Finding a JSON value in an answer, and holding it to a schema."""

import json
import re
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
_MAX_TRIES = 50


def check_schema(schema: dict[str, Any]) -> None:
    try:
        json.dumps(schema)
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise InvalidInput(f"output_schema: at {error.json_path}: {clip(error.message, 300)}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"output_schema: not JSON: {error}") from None


def mismatch(value: Any, schema: dict[str, Any]) -> str | None:
    try:
        check_schema(schema)
        # An empty registry, so that a $ref never makes us fetch a URL.
        error = best_match(validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(value))
    except (InvalidInput, Unresolvable, RecursionError) as fault:
        return f"the schema cannot be used: {fault}"
    return f"at {error.json_path}: {clip(error.message, 500)}" if error else None


def find_json(answer: str) -> Any:
    """The whole answer, its last fenced block, or the last object or array in it. Raises ValueError if none is JSON."""
    for text in (answer, *re.findall(r"(?ms)^```(?:json)?[ \t]*\r?\n(.*?)^```", answer)[:-_MAX_TRIES:-1]):
        with suppress(ValueError):
            return decode(text.encode())
    found, position = None, 0
    for _ in range(_MAX_TRIES):
        if not (opening := re.compile(r"[{\[]").search(answer, position)):
            break
        try:
            position = json.JSONDecoder().raw_decode(answer, opening.start())[1]
            found = answer[opening.start() : position]
        except (ValueError, RecursionError):
            position = opening.end()
    if found is None:
        raise ValueError("the last message holds no JSON")
    return decode(found.encode())
