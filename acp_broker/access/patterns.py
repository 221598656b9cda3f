"""`allow_commands` patterns. A `*` matches within one word; alone at the end it matches any further words, or none."""

import re
from itertools import takewhile

from acp_broker.access.shell import BRACKET, STAR, parse, wrapped_script

_ASSIGNMENT = re.compile(rf"\w++(\+?=|{BRACKET})")  # also `name[index]=`


def check_pattern(pattern: str) -> None:
    """Raise a ValueError, with the cause, for a pattern that could never match."""
    _words(pattern)


def pattern_covers(wide: str, narrow: str) -> bool:
    """Whether `wide` allows every command that `narrow` allows."""
    # A wildcard in `narrow` is a character that only a wildcard in `wide` can match.
    words = _words(narrow)
    if allows_everything(wide):
        return True
    if words[-1] == STAR:
        return _words(wide)[-1] == STAR and matches(wide, words[:-1]) and not allows_everything(narrow)
    return matches(wide, words)


def allows_everything(pattern: str) -> bool:
    return _words(pattern) == (STAR,)


def matches(pattern: str, words: tuple[str, ...]) -> bool:
    fixed = _words(pattern)
    if _count_assignments(fixed) != _count_assignments(words):  # or `*/pytest *` would allow `A=/pytest rm x`
        return False
    if fixed[-1] == STAR:
        fixed = fixed[:-1]
        words = words[: len(fixed)]
    return len(fixed) == len(words) and all(map(word_matches, fixed, words))


def word_matches(wildcard: str, word: str) -> bool:
    if STAR not in wildcard:
        return wildcard == word
    prefix, *middle, suffix = wildcard.split(STAR)
    position = len(prefix)
    for piece in middle:  # the leftmost fit is always the best, so nothing is tried twice
        position = word.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return word.startswith(prefix) and word.endswith(suffix, position)


def _count_assignments(words: tuple[str, ...]) -> int:
    return len(list(takewhile(_ASSIGNMENT.match, words)))


def _words(pattern: str) -> tuple[str, ...]:
    try:
        command, *others = parse(pattern)
        if others:
            raise ValueError("it has an operator; give each command its own pattern")
        if wrapped_script(command.words) is not None:
            raise ValueError("a shell is judged by its script; give patterns for the commands in it")
    except ValueError as error:
        raise ValueError(f"the pattern {pattern!r} can never match: {error}") from None
    return command.words
