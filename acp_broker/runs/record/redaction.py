"""Replacing known secret values in all that is stored or returned."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from pydantic_core import to_json

MARK = "[redacted]"
STORED_MARK = "[redacted:"
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_OWN_MARK = re.compile(rb"\[redacted:[0-9a-f]{4}\]")
_MIN_PIECE = 8
# Anything else is a word or two, which ordinary text may share with a secret.
_TELLING = re.compile(r".{16}|[a-z][A-Z]|[^A-Za-z\s_./:='\"-]")
_PEM_ARMOUR = re.compile(r"-----[A-Z ]+-----")
# A secret can be an address or a path, whose start is also that of harmless ones.
_COMMON_START = re.compile(r"\A(?:\w+://[^/@]+/|~?(?:/[a-z_.-]+)+/(?:[\w.-]+/)*)")


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        given = set(filter(_is_text, secrets))
        # Longest first, so that a secret that holds another leaves no remainder.
        self.secrets = sorted(given.union(*map(_lines_of, given)), key=len, reverse=True)
        self._in_json = list({spelling for secret in self.secrets for spelling in _json_spellings(secret)})
        self._joined = "".join(self.secrets)
        self._openings = {secret[:size] for secret in self.secrets for size in (1, 2)}

    def text(self, text: str) -> str:
        """Also the pieces of secrets, since whoever made `text` may have cut or quoted one. Too slow for a stream."""
        text = self.whole(text)
        cuts = [cut for span in self._pieces_in(text) if _TELLING.search(text, *span) for cut in span]
        return MARK.join(text[start:end] for start, end in zip([0, *cuts[1::2]], [*cuts[::2], None], strict=True))

    def whole(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MARK)
        return text

    def data(self, data: bytes) -> bytes:
        for secret in self.secrets:
            data = data.replace(secret.encode(), MARK.encode())
        return data

    def conceal(self, data: bytes) -> bytes:
        """So that `reveal` can undo it."""
        for secret in self.secrets:
            if secret.encode() in data:
                data = data.replace(secret.encode(), _own_mark(secret).encode())
        return data

    def reveal(self, data: bytes) -> bytes | None:
        """None if it held a secret that is not one of these."""
        for secret in self.secrets:
            data = data.replace(_own_mark(secret).encode(), secret.encode())
        return None if _OWN_MARK.search(data) else data

    def json(self, document: bytes, *, restorably: bool = False) -> bytes:
        """Secrets are replaced inside strings. Elsewhere, such as in a number, they would break the document."""
        if not any(map(document.__contains__, self._in_json)):
            return document
        replace = self._text_restorably if restorably else self.whole
        return _JSON_STRING.sub(lambda string: to_json(replace(json.loads(string[0]))), document)

    def restore(self, document: bytes) -> bytes:
        for secret in self.secrets:
            document = document.replace(_own_mark(secret).encode(), to_json(secret)[1:-1])
        return document

    def start_of_unfinished(self, text: str) -> int:
        """Where the end of `text` may be the start of a secret."""
        if text[-3:] in self._joined:
            return min((_start_of_unfinished(secret, text) for secret in self.secrets), default=len(text))
        # The usual case, which must not cost a search for each secret.
        return len(text) - (2 if text[-2:] in self._openings else text[-1:] in self._openings)

    @cached_property
    def _shortest_pieces(self) -> set[str]:
        cores = (_COMMON_START.sub("", _PEM_ARMOUR.sub("", secret)) for secret in self.secrets)
        return {core[start : start + _MIN_PIECE] for core in cores for start in range(len(core) - _MIN_PIECE + 1)}

    def _pieces_in(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        shortest = self._shortest_pieces
        for start in range(len(text) - _MIN_PIECE + 1) if shortest else ():
            if text[start : start + _MIN_PIECE] in shortest:
                spans.append((spans.pop()[0] if spans and start < spans[-1][1] else start, start + _MIN_PIECE))
        return spans

    def _text_restorably(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, _own_mark(secret))
        return text


def without_server_settings(frame: bytes) -> bytes:
    """Any value that a request gives an MCP server may be a secret, however short or plain it is."""
    if b'"mcpServers"' not in frame:
        return frame
    message = json.loads(frame)
    for server in message.get("params", {}).get("mcpServers", ()):
        for pair in (*server.get("env", ()), *server.get("headers", ())):
            pair["value"] = MARK
        server |= {"url": MARK} if "url" in server else {"args": [MARK] * len(server["args"])}
    return to_json(message)


def _lines_of(secret: str) -> Iterator[str]:
    """A patch, a listing or an indented block puts something between the lines of a key."""
    for line in map(str.strip, re.split(r"\n|\\n", secret)):
        if len(line) >= _MIN_PIECE and _TELLING.search(line) and not _PEM_ARMOUR.fullmatch(line):
            yield line


def _json_spellings(secret: str) -> tuple[bytes, bytes]:
    return to_json(secret)[1:-1], json.dumps(secret)[1:-1].encode()


def _own_mark(secret: str) -> str:
    """Enough to tell a user's few secrets apart, and far too little to find one by."""
    from hashlib import sha256

    return f"{STORED_MARK}{sha256(secret.encode()).hexdigest()[:4]}]"


class StreamRedactor:
    """A model streams a key in pieces like any other text, so what might be the start of one is held back."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = ""

    @property
    def rest(self) -> str:
        """How the text ends if no more comes, which may be in the middle of a secret."""
        return self._held if len(self._held) < _MIN_PIECE else self._redactor.text(self._held)

    def feed(self, text: str) -> str:
        if not self._redactor.secrets:
            return text
        text = self._redactor.whole(self._held + text)
        cut = self._redactor.start_of_unfinished(text)
        self._held = text[cut:]
        return text[:cut]

    def finish(self) -> str:
        rest, self._held = self.rest, ""
        return rest


def _start_of_unfinished(secret: str, text: str) -> int:
    start = text.find(secret[0], max(len(text) - len(secret), 0))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value
