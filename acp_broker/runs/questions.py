"""Questions to a run's parent. One is open at a time, and nobody answering is a refusal."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import anyio

from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.events import Action, Form
from acp_broker.contract.run import Question
from acp_broker.runs.record.redaction import Redactor
from acp_broker.support.text import clip, suggestion

Reply = str | dict[str, Any]
Verdict = Literal["allow", "allow_for_run", "deny"]

_VERDICTS: tuple[Verdict, ...] = ("allow", "allow_for_run", "deny")
_SHORT_VERDICTS: dict[str, Verdict] = {"y": "allow", "yes": "allow", "a": "allow_for_run", "n": "deny", "no": "deny"}
_TEXT_CHARS = 1000
_DETAIL_CHARS = 10_000
_MAX_CHOICES = 20


class _Open(NamedTuple):
    question: Question
    subject: Action | Form
    replies: list[Any]
    settled: anyio.Event
    offer: Sequence[str]
    """The patterns that `allow_for_run` would add."""


class Questions:
    def __init__(self, patience: float, redactor: Redactor, on_change: Callable[[Question | None], None]) -> None:
        self.turn = anyio.Lock()
        self._open: _Open | None = None
        self._numbers = itertools.count(1)
        self._patience = patience
        self._redactor = redactor
        self._on_change = on_change

    async def ask_permission(self, action: Action, text: str, offer: Sequence[str]) -> Verdict | None:
        detail = action.command or action.diff or "\n".join(action.paths)
        verdict: Verdict | None = await self._put(action, "permission", text, detail, list(_VERDICTS), offer)
        return verdict

    async def ask_for_values(self, form: Form) -> dict[str, Any] | None:
        detail = "\n".join(f"{name}: {_describe(schema)}" for name, schema in form.fields.items())
        choices = [str(choice) for choice in _choices(next(iter(form.fields.values()), {}))]
        values: dict[str, Any] | None = await self._put(form, "question", form.message, detail, choices)
        return values

    def answer(self, reply: Reply, question_id: str | None, may_allow: Callable[[Action, Sequence[str]], bool]) -> None:
        if self._open is None or question_id not in (None, self._open.question.id):
            raise Refused("That question is no longer open" if question_id else "The run has no open question")
        subject = self._open.subject
        value = _verdict(reply) if isinstance(subject, Action) else _values(reply, subject)
        offer = self._open.offer if value == "allow_for_run" else ()
        if isinstance(subject, Action) and value != "deny" and not may_allow(subject, offer):
            raise Refused("reply: that is more than the caller may allow. Deny it, or leave it to a person")
        self._open.replies.append(value)
        self.withdraw()

    def withdraw(self) -> None:
        if self._open:
            self._open.settled.set()
            self._open = None
            self._on_change(None)

    async def _put(
        self,
        subject: Action | Form,
        kind: Literal["permission", "question"],
        text: str,
        detail: str,
        choices: list[str],
        offer: Sequence[str] = (),
    ) -> Any:
        hide = self._redactor.text
        question = Question(
            id=f"q{next(self._numbers)}",
            kind=kind,
            text=clip(hide(text), _TEXT_CHARS),
            detail=clip(hide(detail), _DETAIL_CHARS) or None,
            choices=[clip(hide(choice), 200) for choice in choices[:_MAX_CHOICES]],
        )
        opened = self._open = _Open(question, subject, [], anyio.Event(), offer)
        try:
            self._on_change(question)
            with anyio.move_on_after(self._patience):
                await opened.settled.wait()
        finally:
            self.withdraw()
        return next(iter(opened.replies), None)


def _verdict(reply: Reply) -> Verdict:
    word = str(reply).strip().lower().replace("-", "_").replace(" ", "_")
    if verdict := _SHORT_VERDICTS.get(word) or next((each for each in _VERDICTS if each == word), None):
        return verdict
    raise InvalidInput(f"reply: {clip(str(reply), 60)!r} is no answer to a permission, {suggestion(word, _VERDICTS)}")


def _values(reply: Reply, form: Form) -> dict[str, Any] | None:
    from acp_broker.runs.checks.output import mismatch

    if isinstance(reply, str):
        if reply.strip().lower() in ("decline", "deny"):
            return None
        reply = _parse_values(reply, form)
    # An agent's `pattern` is not run: it could take minutes.
    fields = {
        name: {key: rule for key, rule in rules.items() if key != "pattern"} for name, rules in form.fields.items()
    }
    schema = {"properties": fields, "required": list(form.required), "additionalProperties": False}
    if problem := mismatch(reply, schema):
        raise InvalidInput(f"reply: {problem}")
    return reply


def _parse_values(text: str, form: Form) -> dict[str, Any]:
    """A JSON object, or else the value of the first field that takes it."""
    try:
        parsed = json.loads(text)
    except ValueError:
        parsed = {"yes": True, "y": True, "no": False, "n": False}.get(text.strip().lower(), text)
    if isinstance(parsed, dict) and parsed.keys() <= form.fields.keys():
        return parsed
    takers = [name for name, schema in form.fields.items() if text in _choices(schema) or not _choices(schema)]
    for name in takers or form.fields:
        kind = form.fields[name].get("type", "string")
        return {name: text if kind == "string" else [text] if kind == "array" and parsed == text else parsed}
    return {}


def _choices(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    listed = next((schema[key] for key in ("enum", "oneOf", "anyOf") if isinstance(schema.get(key), list)), None)
    if listed is None:
        return _choices(schema.get("items"))
    return [choice.get("const") if isinstance(choice, dict) else choice for choice in listed]


def _describe(schema: dict[str, Any]) -> str:
    kind = " | ".join(map(str, _choices(schema))) or schema.get("type", "string")
    return f"{schema.get('description') or schema.get('title') or ''} ({kind})".lstrip()
