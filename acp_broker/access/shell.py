"""The subset of shell syntax that bash, dash and zsh read alike. Anything else is a ValueError.

A word is its text with quotes removed. Where the shell would expand a character, a control character stands in for
it, so that `*` and `'*'` stay distinct. Input that holds control characters of its own is refused.
"""

import re
from itertools import takewhile
from typing import NamedTuple

from acp_broker.access.here_documents import OPENING, SUBSTITUTION, check_substitution, skip_body

STAR, ANY_CHAR, BRACKET, HOME, STATUS = "\x01\x02\x03\x04\x05"

_MAX_WRAPPERS = 4  # keeps the time linear
_GLOB_MARKS = str.maketrans("*?[", STAR + ANY_CHAR + BRACKET)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# zsh reads on after `$?`: `$?[PATH=0]` assigns.
_STATUS = r"\$\?(?!\[|:[^ ]|\\\n)|\$\{(?:\?|PIPESTATUS\[[0-9]\])\}"
_PIECE = re.compile(
    r"""(?P<bare>[^ \t\n'"\\$`;&|<>()]++)|'(?P<single>[^']*+)'"""
    rf"""|"(?P<double>(?:[^"\\$`]|\\.|\$(?=")|{_STATUS})*)"|(?P<status>{_STATUS})|{SUBSTITUTION}|\\.""",
    re.S,
)
_TOKEN = re.compile(
    r"(?P<blank>[ \t]|\\\n|#[^\n]*+)"
    rf"|(?P<redirect>(?<=[ \t])(?:[12]?>&[12]|(?:[12]?>>?|<)[ \t]*+/dev/null|{OPENING})(?![^ \t\n;&|]))"
    # dash reads `&>` as "run in the background", so it belongs to the operator and no word may follow it.
    r"|(?P<operator>(?:&>>?[ \t]*+/dev/null[ \t]*+)?(?:&&|\|\||;|\n)|\|)"
    rf"|(?P<word>(?:{_PIECE.pattern})+)",
    re.S,
)
_KEYWORD = re.compile(r"!|\}|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|coproc")
_ASSIGNMENT = re.compile(rf"\w++(\+?=|[{BRACKET}\[])")  # also `name[index]=`
_SHELL = re.compile(r"(/bin/|/usr/bin/)?(ba|z)?sh")
_DURATION = r"[0-9.]+[smhd]?"
_WRAPPER = re.compile(  # each word ends with a NUL
    rf"timeout\0((-s\0|--signal=)\w+\0|(-k\0|--kill-after=){_DURATION}\0|--(foreground|preserve-status)\0)*{_DURATION}\0"
    r"|time\0(-p\0)?|nice\0(-n\0?[0-9]+\0)?|stdbuf\0(-[oe][L0]\0)+|nohup\0"
)


class Command(NamedTuple):
    words: tuple[str, ...]
    written: tuple[str, ...]  # the same words with their quotes
    before: str  # the operators on either side
    after: str

    @property
    def source(self) -> str:
        return " ".join(self.written)

    @property
    def is_piped(self) -> bool:
        return "|" in (self.before, self.after)


def parse(text: str) -> list[Command]:
    """The simple commands of a list or pipeline, less comments and redirections."""
    if _CONTROL.search(text):
        raise ValueError("it has a control character")
    text += "\n"
    commands: list[Command] = []
    written: list[str] = []
    before, position, delimiter = "\n", 0, None
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            cause = "an unbalanced quote or an expansion" if text[position] in "'\"" else "unsupported shell syntax"
            raise ValueError(f"it has {cause} at {text[position : position + 20].rstrip()!r}")
        position = token.end()
        if delimiter and (token["delimiter"] or "\n" in token[0]):
            if not token["operator"]:
                raise ValueError("its here-document does not start on the next line")
            position, delimiter = skip_body(text, position, delimiter), None
        delimiter = delimiter or token["delimiter"]
        if token["word"]:
            if token["body"] is not None:
                check_substitution(token["body"], token["tag"], is_last=text.find(")", position) < 0)
            written.append(token[0])
        elif not written and not token["blank"] and token[0] != "\n":
            raise ValueError(f"it has no command before {token[0]!r}")
        elif written and token["operator"]:
            commands.append(Command(_words(written), tuple(written), before, token[0]))
            written, before = [], token[0]
    if written or before[-1] in "&|":
        raise ValueError("it ends with an operator or a backslash")
    if not commands:
        raise ValueError("it is empty")
    return commands


def expands(word: str) -> bool:
    return has_glob(word) or HOME in word or STATUS in word


def has_glob(word: str) -> bool:
    return any(mark in word for mark in (STAR, ANY_CHAR, BRACKET))


def count_assignments(words: tuple[str, ...]) -> int:
    return len(list(takewhile(_ASSIGNMENT.match, words)))


def layers(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The command, then what is left as each wrapper such as `timeout 60` is taken off."""
    found = [words]
    while len(found) <= _MAX_WRAPPERS and (wrapper := _WRAPPER.match("\0".join(words) + "\0")):
        words = words[wrapper[0].count("\0") :]
        # `time` is a keyword to some shells and a program to others, which read these differently.
        if not words or count_assignments(words) or _KEYWORD.fullmatch(words[0]) or words[0] == "cd":
            break
        if words[0].startswith("-") or expands(words[0].removeprefix(HOME)):
            break
        found.append(words)
    return found


def wrapped_script(words: tuple[str, ...]) -> str | None:
    """The SCRIPT of `bash -lc SCRIPT`."""
    match words:
        case (shell, "-c" | "-lc", script) | (shell, "-l", "-c", script):
            if _SHELL.fullmatch(shell) and not expands(script) and not script.startswith(("-", "+")):
                return script
    return None


def _words(written: list[str]) -> tuple[str, ...]:
    words = tuple(map(_unquote, written))
    if _KEYWORD.fullmatch(words[0]):
        raise ValueError(f"it has the shell keyword {words[0]!r}")
    if count_assignments(words) != count_assignments(tuple(written)):
        raise ValueError("it has a quoted assignment, which would run as a program")
    return words


def _unquote(written: str) -> str:
    if written == "[":
        return written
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
        escape_or_status = rf'\\(?:([$`"\\])|\n)|({_STATUS})'
        return re.sub(escape_or_status, lambda found: STATUS if found[2] else found[1] or "", piece["double"])
    if piece["status"]:
        return STATUS
    if piece["body"] is not None:
        return piece["body"].rstrip("\n")
    return piece[0][1:].strip("\n")
