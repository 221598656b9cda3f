"""What a test asks the model to do, and what the wire formats are given to encode."""

import json
import threading
import uuid
from dataclasses import dataclass, field

# A wire format yields this between the halves of its text, where a gate stops the stream.
HALF_WAY = object()


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    output: int = 0

    @property
    def total(self):
        return self.input + self.output

    def __add__(self, other):
        return Tokens(self.input + other.input, self.output + other.output)


@dataclass(frozen=True)
class Reply:
    """The answer to one request of an agent's loop."""

    text: str = ""  # the error's message, if `status` is not 200
    calls: list = field(default_factory=list)
    status: int = 200
    error_code: str | None = None  # OpenAI's, such as "insufficient_quota"
    headers: dict = field(default_factory=dict)
    hang: bool = False  # never answer
    gate: threading.Event | None = None  # send half of the text, and the rest once this is set
    repeat: bool = False  # answer all later requests too, as an error must to outlast retries
    tokens: Tokens = Tokens(1000, 50)

    @property
    def halves(self):
        middle = (len(self.text) + 1) // 2
        return self.text[:middle], self.text[middle:]


def fresh_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def sse(data, event=None):
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {json.dumps(data)}\n\n"


def typed_sse(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def texts_of(content):
    """The text in a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or [] if "text" in part]


def one_by_one(*calls):
    return [Reply("", [call]) for call in calls]
