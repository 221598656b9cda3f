"""Here-documents with a quoted delimiter, whose body is plain text to every shell."""

import re
from collections import Counter

OPENING = r"""<<[ \t]*+(?P<quote>['"])(?P<delimiter>[A-Za-z0-9_]++)(?P=quote)"""
# `"$(cat <<'EOF' ... EOF )"` at the end of a word. No line may start with the delimiter: to bash, `EOF)` ends it too.
SUBSTITUTION = (
    r""""\$\(cat[ \t]++<<[ \t]*+(?P<mark>['"])(?P<tag>[A-Za-z0-9_]++)(?P=mark)\n"""
    r"""(?P<body>(?:(?!(?P=tag))[^\n]*+\n)*)(?P=tag)\n[ \t]*+\)"(?![^ \t\n;&|])"""
)

_QUOTES = "'\"`"
_SYNTAX = re.compile(r"""\\[\n()'"`]|\$[({\['"]""")


def skip_body(text: str, start: int, delimiter: str) -> int:
    """Where the commands go on after the body that begins at `start`."""
    end = text.find(f"\n{delimiter}", start - 1) + 1
    if not end or not text.startswith(f"{delimiter}\n", end):
        raise ValueError(f"its here-document does not end at the first line that starts with {delimiter!r}")
    return end + len(delimiter) + 1


def check_substitution(body: str, delimiter: str, *, is_last: bool) -> None:
    """Refuse a body that bash 3.2, which macOS ships, could run a part of.

    It looks for the end of `$(` as if the body were code. A stray `)` ends it early. A stray quote or `(` makes it go
    on, which is only a syntax error if the substitution's `)` is the last in the text.
    """
    may_run_on = re.search(f"[{_QUOTES}#]", body) or body.count("(") != body.count(")")
    may_expand_braces = '"' in body and "{" in body
    # dash drops a byte where a line starts like the delimiter and goes on outside ASCII.
    is_garbled = any(map(delimiter.startswith, re.findall(r"^([A-Za-z0-9_]++)[^\0-\x7f]", body, re.M)))
    if _SYNTAX.search(body) or may_expand_braces or is_garbled or _may_end_early(body) or (may_run_on and not is_last):
        raise ValueError("old shells misread the quotes or brackets in its here-document; pass the text on stdin")


def _may_end_early(body: str) -> bool:
    """Whether some `)` could count while its `(` is hidden in quotes or a comment."""
    marks = _QUOTES + "\n" * ("#" in body)
    seen: Counter[str] = Counter()
    opened: list[Counter[str]] = []
    for character in re.findall(f"[(){marks}]", body):
        if character == "(":
            opened.append(seen.copy())
        elif character != ")":
            seen[character] += 1
        elif not opened:
            return True
        else:
            inside = seen - opened.pop()
            if inside["\n"] or len(inside) > 1 or inside.total() % 2:
                return True
    return False
