"""Replacing known secret values in all that is stored or returned."""

import json
from collections.abc import Callable, Iterable

from pydantic_core import to_json

MARK = "[redacted]"
STORED_MARK = "[redacted:"


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Longest first, so that a secret that holds another leaves no remainder.
        self.secrets = sorted((secret for secret in secrets if _is_text(secret)), key=len, reverse=True)
        self._in_json = [to_json(secret)[1:-1] for secret in self.secrets]

    def text(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MARK)
        return text

    def data(self, data: bytes) -> bytes:
        for secret in self.secrets:
            data = data.replace(secret.encode(), MARK.encode())
        return data

    def json(self, document: bytes, *, restorably: bool = False) -> bytes:
        """Secrets are replaced inside strings. Elsewhere, such as in a number, they would break the document."""
        if not any(map(document.__contains__, self._in_json)):
            return document
        replace = self._text_restorably if restorably else self.text
        return json.dumps(_in_strings(json.loads(document), replace), ensure_ascii=False).encode()

    def restore(self, document: bytes) -> bytes:
        for secret, in_json in zip(self.secrets, self._in_json, strict=True):
            document = document.replace(_own_mark(secret).encode(), in_json)
        return document

    def _text_restorably(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, _own_mark(secret))
        return text


def _own_mark(secret: str) -> str:
    """Enough to tell a user's few secrets apart, and far too little to find one by."""
    from hashlib import sha256

    return f"{STORED_MARK}{sha256(secret.encode()).hexdigest()[:4]}]"


def _in_strings(value: object, replace: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {replace(key): _in_strings(item, replace) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_strings(item, replace) for item in value]
    return replace(value) if isinstance(value, str) else value


class StreamRedactor:
    """A model streams a key in pieces like any other text, so what might be the start of one is held back."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self.held = ""

    def feed(self, text: str) -> str:
        if not self._redactor.secrets:
            return text
        text = self._redactor.text(self.held + text)
        cut = min((_start_of_unfinished(secret, text) for secret in self._redactor.secrets), default=len(text))
        self.held = text[cut:]
        return text[:cut]

    def finish(self) -> str:
        held, self.held = self.held, ""
        return held


def _start_of_unfinished(secret: str, text: str) -> int:
    start = text.find(secret[0], max(len(text) - len(secret), 0))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value
