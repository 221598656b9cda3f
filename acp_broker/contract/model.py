"""What all input models share: strict checking, and errors that name the field and the way to mend it."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from acp_broker.contract.errors import InvalidInput
from acp_broker.support.text import one_line, suggestion

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ERRORS_SHOWN = 5


class Input(BaseModel):
    # Validators are built on first use: a short command needs few of them.
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def _to_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    part = r"(\d{1,12}(?:\.\d{1,12})?)\s?(?:([smhd])\s?|$)"
    text = value.strip().lower()
    if not re.fullmatch(f"(?:{part}){{1,4}}", text):
        raise ValueError("should be seconds, or a duration such as 90s, 10m or 2h")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(part, text))


def _to_path_text(value: object) -> object:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(text, str) and "\0" in text:
        raise ValueError("a path cannot hold a NUL character")
    return text


Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_to_seconds)]
Wait = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_to_seconds)]
PathText = Annotated[str, Field(min_length=1, max_length=4096), BeforeValidator(_to_path_text)]
Name = Annotated[str, Field(min_length=1, max_length=200)]

M = TypeVar("M", bound=BaseModel)


def parse(model: type[M], data: object, *, source: str = "", from_text: bool = False) -> M:
    """Validate `data`. With `from_text`, numbers may come as strings, as they do from a command line."""
    try:
        return model.model_validate(data, strict=False if from_text else None)
    except ValidationError as invalid:
        problems = [_explain(model, error) for error in invalid.errors(include_url=False)[:_ERRORS_SHOWN]]
        raise InvalidInput((f"{source}: " if source else "") + "; ".join(problems)) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    location, given = error["loc"], error["input"]
    match error["type"]:
        case "extra_forbidden":
            cause = f"unknown key, {suggestion(str(location[-1]), _model_at(model, location[:-1]).model_fields)}"
        case "missing":
            cause = "is required"
        case "literal_error" if isinstance(given, str):
            choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            cause = f"{one_line(given, 60)!r} is not valid, {suggestion(given, choices)}"
        case "value_error":
            cause = str(error["ctx"]["error"])
        case "model_type":
            cause = "should be a table of named values"
        case _:
            cause = error["msg"].removeprefix("Input ").removeprefix("String ")
            if isinstance(given, str | int | float | None):
                cause += f", not {one_line(repr(given), 60)}"
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{one_line(part, 60)}" for part in location)
    return f"{field.lstrip('.')}: {cause}" if field else cause


def _model_at(model: type[BaseModel], location: tuple[int | str, ...]) -> type[BaseModel]:
    for part in location:
        if isinstance(part, str) and (field := model.model_fields.get(part)):
            model = next(_models_in(field.annotation), model)
    return model


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
