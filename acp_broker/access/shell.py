"""The subset of shell syntax that bash, dash and zsh read alike. Anything else is a ValueError.

A word is its text with quotes removed. Where the shell would expand a character, a control character stands in for
it, so that `*` and `'*'` stay distinct. Input that holds control characters of its own is refused.
"""

import re
from typing import NamedTuple

STAR, ANY_CHAR, BRACKET, HOME = "\x01\x02\x03\x04"

_GLOB_MARKS = str.maketrans("*?[", STAR + ANY_CHAR + BRACKET)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_PIECE = re.compile(
    r"""(?P<bare>[^ \t\n'"\\$`;&|<>()]++)|'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\$`]|\\.|\$(?="))*)"|\\.""", re.S
)
_TOKEN = re.compile(
    r"(?P<blank>[ \t]|\\\n)"
    r"|(?P<redirect>(?<=[ \t])(?:[12]?>&[12]|(?:[12]?>>?|<)[ \t]*+/dev/null)(?![^ \t\n;&|]))"
    # dash reads `&>` as "run in the background", so it belongs to the operator and no word may follow it.
    r"|(?P<operator>(?:&>>?[ \t]*+/dev/null[ \t]*+)?(?:&&|\|\||;|\n)|\|)"
    rf"|(?P<word>(?!#)(?:{_PIECE.pattern})+)",
    re.S,
)
_KEYWORD = re.compile(r"!|\}|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|coproc")
_SHELL = re.compile(r"(/bin/|/usr/bin/)?(ba|z)?sh")


class Command(NamedTuple):
    words: tuple[str, ...]
    source: str  # as written, less redirections
    before: str  # the operators on either side
    after: str


def parse(text: str) -> list[Command]:
    """The simple commands of a list or pipeline."""
    if _CONTROL.search(text):
        raise ValueError("it has a control character")
    text += "\n"
    commands: list[Command] = []
    written: list[str] = []
    before, position = "\n", 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            cause = "an unbalanced quote or an expansion" if text[position] in "'\"" else "unsupported shell syntax"
            raise ValueError(f"it has {cause} at {text[position : position + 20].rstrip()!r}")
        position = token.end()
        if token["word"]:
            written.append(token[0])
        elif not written and not token["blank"] and token[0] != "\n":
            raise ValueError(f"it has no command before {token[0]!r}")
        elif written and token["operator"]:
            words = tuple(map(_unquote, written))
            if _KEYWORD.fullmatch(words[0]):
                raise ValueError(f"it has the shell keyword {words[0]!r}")
            commands.append(Command(words, " ".join(written), before, token[0]))
            written, before = [], token[0]
    if written or before[-1] in "&|":
        raise ValueError("it ends with an operator or a backslash")
    if not commands:
        raise ValueError("it is empty")
    return commands


def expands(word: str) -> bool:
    return any(mark in word for mark in (STAR, ANY_CHAR, BRACKET, HOME))


def wrapped_script(words: tuple[str, ...]) -> str | None:
    """The SCRIPT of `bash -lc SCRIPT`."""
    match words:
        case (shell, "-c" | "-lc", script) | (shell, "-l", "-c", script):
            if _SHELL.fullmatch(shell) and not expands(script) and not script.startswith(("-", "+")):
                return script
    return None


def _unquote(written: str) -> str:
    pieces = list(_PIECE.finditer(written))
    bare = "".join(piece["bare"] or "" for piece in pieces)
    expands_braces = "{" in bare and (bare == "{" or "," in bare or ".." in bare)  # `HEAD@{1}` is literal
    names_program = written.startswith("=") and written.strip("=")  # zsh's `=ls`
    if expands_braces or names_program:
        raise ValueError(f"it has an expansion in {written[:40]!r}")
    return "".join(map(_piece_text, pieces))


def _piece_text(piece: re.Match[str]) -> str:
    if piece["bare"]:
        return re.sub(r"(?<![^=:])~", HOME, piece["bare"]).translate(_GLOB_MARKS)
    if piece["single"] is not None:
        return piece["single"]
    if piece["double"] is not None:
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", piece["double"])
    return piece[0][1:].strip("\n")
