"""`allow_commands` patterns. A `*` matches within one word; alone at the end it matches any further words, or none.

Claude Code's spellings, `Bash(pytest *)` and `pytest:*`, are read too.
"""

import re
from functools import lru_cache

from acp_broker.access.shell import STAR, count_assignments, parse, wrapped_script

_RULE = re.compile(r"(?P<tool>[A-Z]\w*|mcp__[\w*-]+)(?:\((?P<inside>.*)\))?", re.S)
_ADVICE = {
    "Bash": "write `*` to allow every command",
    "Read|Glob|Grep|LS|NotebookRead": "use `allow_paths` to open a path, or `hide` to keep it from being read",
    "Edit|Write|MultiEdit|NotebookEdit": "use `allow_paths` to open a path, or `protect` to keep it from being changed",
    "WebFetch|WebSearch": "use `allow_hosts` to open a host",
    "mcp__.*": "use `mcp_servers` to give the agent a server",
}
_OTHER_ADVICE = "paths go in `allow_paths`, `hide` or `protect`, and hosts in `allow_hosts`"


def check_pattern(pattern: str) -> None:
    """Raise a ValueError, with the cause, for a pattern that could never match."""
    if rule := _RULE.fullmatch(pattern.strip()):
        advice = next((text for tools, text in _ADVICE.items() if re.fullmatch(tools, rule["tool"])), None)
        is_tool = advice is not None if rule["inside"] is None else rule["tool"] != "Bash"  # `Rscript` is a program
        if is_tool:
            raise ValueError(f"the pattern {pattern!r} names a tool, not a command: {advice or _OTHER_ADVICE}")
    _forms(pattern)


def pattern_covers(wide: str, narrow: str) -> bool:
    """Whether `wide` allows every command that `narrow` allows."""
    return all(any(_covers(outer, inner) for outer in _forms(wide)) for inner in _forms(narrow))


def allows_everything(pattern: str) -> bool:
    return (STAR,) in _forms(pattern)


def matches(pattern: str, words: tuple[str, ...]) -> bool:
    return any(_matches(form, words) for form in _forms(pattern))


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


def _covers(wide: tuple[str, ...], narrow: tuple[str, ...]) -> bool:
    # A wildcard in `narrow` is a character that only a wildcard in `wide` can match.
    if wide == (STAR,):
        return True
    if narrow[-1] == STAR:
        return wide[-1] == STAR and _matches(wide, narrow[:-1]) and narrow != (STAR,)
    return _matches(wide, narrow)


def _matches(fixed: tuple[str, ...], words: tuple[str, ...]) -> bool:
    if count_assignments(fixed) != count_assignments(words):  # or `*/pytest *` would allow `A=/pytest rm x`
        return False
    if fixed[-1] == STAR:
        fixed = fixed[:-1]
        words = words[: len(fixed)]
    return len(fixed) == len(words) and all(map(word_matches, fixed, words))


@lru_cache(maxsize=1024)
def _forms(pattern: str) -> tuple[tuple[str, ...], ...]:
    """The lists of words that the pattern stands for: `npm run test:*` is also `npm run test *`."""
    words = _words(pattern)
    stem = words[-1].removesuffix(":" + STAR)
    if stem in ("", words[-1]):
        return (words,)
    prefix = (*words[:-1], stem, STAR)
    is_program = len(words) == count_assignments(words) + 1  # or `pytest:*` would allow `pytest:/../other`
    return (prefix,) if is_program else (prefix, words)


def _words(pattern: str) -> tuple[str, ...]:
    rule = _RULE.fullmatch(pattern.strip())
    try:
        command, *others = parse(rule["inside"] if rule and rule["tool"] == "Bash" and rule["inside"] else pattern)
        if others:
            raise ValueError("it has an operator; give each command its own pattern")
        if wrapped_script(command.words) is not None:
            raise ValueError("a shell is judged by its script; give patterns for the commands in it")
    except ValueError as error:
        raise ValueError(f"the pattern {pattern!r} can never match: {error}") from None
    return command.words
