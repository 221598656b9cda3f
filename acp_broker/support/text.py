"""Keeping text from elsewhere short and harmless."""

import re
from collections.abc import Iterable, Sequence

_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)"


def clip(text: str, limit: int) -> str:
    """Keep the head and tail of `text` within about `limit` characters, and say how much is missing."""
    if len(text) <= limit:
        return text
    kept = max(limit - 40, 2) // 2
    return f"{text[:kept]} [… {len(text) - 2 * kept:,} characters left out …] {text[-kept:]}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def some(items: Sequence[str], limit: int = 10) -> str:
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return re.sub(_CONTROLS, lambda match: match[0].encode("unicode_escape").decode(), text)


def join_surrogates(text: str) -> str:
    """Pair up UTF-16 halves, which JavaScript programs cut apart, and replace those that stay alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a sentence that refuses `word`: the nearest choice, or else all of them."""
    from difflib import get_close_matches

    choices = list(choices)
    if nearest := get_close_matches(word[:100].lower(), choices, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {some(choices, 40)}" if choices else "there is none to choose from"


def spell_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"
