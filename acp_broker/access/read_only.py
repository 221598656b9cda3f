"""Commands that only read, and only what the boundary lets them.

Options are listed by what is allowed, in full spelling. None of them writes, runs a program, names a file or follows
links while it recurses. Every word that is not known to be text is checked as if it were a path.
"""

import os
import re
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from acp_broker.access.expansion import expand
from acp_broker.access.paths import Boundary
from acp_broker.access.shell import STATUS, expands

_GIT_CONTENT = r"-[pu]|-U\d+%?|-[SGL].*|--(patch|check|function-context|no-index)|--(word-diff|unified)(=.*)?"
_GIT_HISTORY = (
    rf"{_GIT_CONTENT}|-[srwbzRMCiEFP]|-[MCn]?\d+%?|-n|--(cached|staged|merge-base|raw|summary|quiet"
    r"|exit-code|(short|num)stat|name-(only|status)|ignore-(all-space|space-change|blank-lines)"
    r"|oneline|graph|all|reverse|follow|merges|first-parent|abbrev-commit|left-right|full-history|relative"
    r"|no-(patch|color|merges|renames|decorate|prefix|ext-diff|textconv))"
    r"|--(stat|color|diff-filter|find-renames|decorate|abbrev|date|author|grep|since|until|after"
    r"|before|max-count|skip|branches|tags|remotes)(=.*)?"
    r"|--(pretty|format)(?!.*%[-+ ]?G)(=.*)?"  # %G runs gpg
)
_OPTIONS = {
    "cat": r"-[AbeEnstTv]+",
    "cmp": r"-[ls]?",
    "column": r"-t",
    "comm": r"-[123]*",
    "cut": r"-s|-[bcdf].*",
    "diff": r"-[abBciNqsuwy]*|-U\d*|--(brief|unified(=\d+)?|color(=\w+)?)",
    "du": r"-[achkmsd\d]+|--max-depth=\d+",
    "false": "",
    "find": r"-(i?name|i?path|i?regex|type|(max|min)depth|size|empty|[acm](time|min)|newer|prune|print0?|ls|quit"
    r"|not|and|or|a|o|\d+[a-zA-Z]?)",
    "head": r"-[qv]*[nc]?-?\d*|--(lines|bytes)(=.*)?",
    "ls": r"-[1aAcCdFghilnoprRsStu]+|--(all|color(=\w+)?)",
    "md5sum": "",
    "nl": r"-b[at]?",
    "paste": r"-s?(d.*)?",
    "pwd": r"-[LP]",
    "readlink": r"-f",
    "realpath": "",
    "rev": "",
    "sha256sum": "",
    "sleep": "",
    "sort": r"-[bfhnruV]+|-[kt].*",
    "stat": r"-L|-c.*|-f(%.*)?|--(format|printf)=.*",
    "tac": "",
    "tail": r"-[qv]*[nc]?[-+]?\d*|--(lines|bytes)(=.*)?",
    "true": "",
    "wc": r"-[clLmw]+|--(lines|words|bytes|chars)",
}
# These open no file, so every word is text. The pattern is for each word.
_TEXTS = {
    "basename": r"-[as]|[^-].*",
    "date": r"-u|\+.*",
    "dirname": r"[^-].*",
    "echo": r".*",
    "seq": r"[0-9]+",
    "tr": r"-[cCds]*|[^-].*",
    "uname": r"-[amrs]+",
    "which": r"-a|\w[\w.+-]*",
    "whoami": "",
}
_GIT_OPTIONS = {
    "blame": r"-[elsw]|-L.*|--(line-)?porcelain",
    "diff": _GIT_HISTORY,
    "log": _GIT_HISTORY,
    "ls-files": r"-[cdmosz]+|--(cached|deleted|modified|others|stage|exclude-standard)",
    "rev-parse": r"--(abbrev-ref|short|verify|show-toplevel|is-inside-work-tree)",
    "show": _GIT_HISTORY,
    "status": r"-[sbz]+|-u(no|normal|all)?|--(short|branch|ignored|(porcelain|untracked-files)(=\w+)?)",
}
_SEARCH_FLAGS = (
    r"-\d+|--(ignore-case|invert-match|(word|line)-regexp|line-number|count|only-matching|fixed-strings|quiet|text"
    r"|files-with-matches|files-without-match|(with|no)-filename|line-buffered|color=\w+|extended-regexp|recursive"
    r"|smart-case|hidden|no-ignore|no-heading|multiline|json|files)"
)
_SEARCH_VALUED = r"--(regexp|include|exclude|exclude-dir|glob|type|max-count|max-depth|(after-|before-)?context)"
_GIT_GREP_FLAGS = (
    r"-\d+|--(ignore-case|invert-match|word-regexp|line-number|count|only-matching|fixed-strings|quiet|name-only"
    r"|files-with-matches|files-without-match|(extended|perl)-regexp|cached|untracked|heading|break|no-color)"
)
# The letters of short flags and of short options that take a value, then the long ones of each sort.
_SEARCHERS = {
    "grep": ("acEFhHiIlLnoPqrsvwx", "ABCem", _SEARCH_FLAGS, _SEARCH_VALUED),
    "rg": ("acFHiIlnNoPqsSuUvwx", "ABCegmtT", _SEARCH_FLAGS, _SEARCH_VALUED),
}
_GIT_GREP = ("acEFhHiIlLnopPqvwW", "ABCe", _GIT_GREP_FLAGS, r"--(max-depth|(after-|before-)?context)")
_JQ_FLAGS = r"-[acejMnrRsS]+|--((raw|compact|join)-output|(raw|null)-input|slurp|sort-keys|exit-status|tab)"
# The environment, and files of code or data. `.env` is only a field.
_JQ_REACHES_OUT = re.compile(r"(?<![.\w])(env|ENV|import|include|modulemeta|get_\w+)\b")
_NUMBER = re.compile(rf"[0-9]+|{STATUS}")


class _Reads(NamedTuple):
    paths: list[str]
    is_search: bool = False


def only_reads(words: tuple[str, ...], cwd: str, boundary: Boundary) -> bool:
    reads = _git_reads(words[1:], cwd, boundary) if words[0] == "git" else _reads(words, cwd)
    if reads is None:
        return False
    paths = set(reads.paths)
    takes_status = words[0] in ("echo", "printf", "test", "[")
    for word in set(words):
        if expands(word.replace(STATUS, "") if takes_status else word):
            if (found := expand(word, cwd, boundary)) is None:
                return False
            paths.update(found)
    may = boundary.may_search if reads.is_search else boundary.may_read
    return all(may(path, cwd) for path in paths)


def _reads(words: tuple[str, ...], cwd: str) -> _Reads | None:
    """None if the command is not known to only read."""
    program, *arguments = words
    if program in _SEARCHERS:
        paths = _search_paths(arguments, *_SEARCHERS[program])
        if paths is not None and (program == "rg" or any(re.match(r"-\w*r|--recursive", word) for word in arguments)):
            return _Reads(paths or ["."], is_search=True)
    else:
        paths = _paths(words)
    # `diff` follows the links in a folder.
    if program == "diff" and any(expands(word) or os.path.isdir(os.path.join(cwd, word)) for word in arguments):
        return None
    if paths is None:
        return None
    return _Reads([*paths, "."] if program in ("ls", "find", "du") else paths)


def _paths(words: tuple[str, ...]) -> list[str] | None:
    """The words that may name a file."""
    match words:
        case ("sed", "-n", script, *files) if re.fullmatch(r"\d+(,(\d+|\$))?p", script):
            return _checked("", files)
        case ("command", "-v", *names):
            return _paths(("which", *names))
        case ("test", *arguments) | ("[", *arguments, "]"):
            return _test_paths(arguments)
        case ("printf", template, *values):
            return [] if _only_prints(template, values) else None
        case ("jq", *arguments):
            return _jq_paths(arguments)
        case ("uniq", *arguments):  # it writes its second operand, which on BSD may look like an option
            files = list(dropwhile(re.compile(r"-[cdiu]+").fullmatch, arguments))
            return _checked("", files) if len(files) < 2 and not any(map(expands, files)) else None
        case (program, *arguments) if program in _TEXTS:
            return [] if all(re.fullmatch(_TEXTS[program], word, re.S) for word in arguments) else None
        case (program, *arguments) if program in _OPTIONS:
            return _checked(_OPTIONS[program], arguments)
    return None


def _checked(allowed: str, arguments: list[str]) -> list[str] | None:
    # Also after `--`, which may be only the value of the option before it.
    options = (word for word in arguments if word.startswith("-") and word != "--")
    return arguments if all(re.fullmatch(allowed, option, re.S) for option in options) else None


def _test_paths(arguments: list[str]) -> list[str] | None:
    """Only fixed shapes, because `-v` and numbers are evaluated: `test -v 'a[$(x)]'` runs x."""
    match arguments[1:] if arguments[:1] == ["!"] else arguments:
        case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge", right]:
            return [] if _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right) else None
        case _ if any(map(expands, arguments)):
            return None
        case ["-d" | "-e" | "-f" | "-h" | "-L" | "-r" | "-s" | "-w" | "-x", path]:
            return [path]
        case ["-n" | "-z", _] | [_, "=" | "!=", _]:
            return []
    return None


def _only_prints(template: str, values: list[str]) -> bool:
    """`-v` and `%n` assign to a variable, and so does zsh's `printf %d PATH=0`."""
    conversions = "sd" if all(map(_NUMBER.fullmatch, values)) else "s"
    plain = rf"(?!-)([^%\\]|\\[nt\\]|%%|%-?[0-9]{{0,3}}[{conversions}])*"
    return not expands(template) and re.fullmatch(plain, template) is not None


def _jq_paths(arguments: list[str]) -> list[str] | None:
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word in ("--arg", "--argjson"):
            if any(map(expands, islice(words, 2))):  # further matches would become the filter
                return None
        elif not word.startswith("-"):
            operands.append(word)
        elif not re.fullmatch(_JQ_FLAGS, word):
            return None
    return None if operands and (expands(operands[0]) or _JQ_REACHES_OUT.search(operands[0])) else operands[1:]


def _search_paths(arguments: list[str], flags: str, valued: str, long_flags: str, long_valued: str) -> list[str] | None:
    """Parsed exactly, because the text searched for often looks like a path."""
    operands: list[str] = []
    first_is_text = True
    words = iter(arguments)
    for word in words:
        if word == "--":
            operands += words
        elif not word.startswith("-"):
            operands.append(word)
        elif option := re.match(rf"-[{flags}]*[{valued}]|{long_valued}(?![^=])", word):
            first_is_text &= not re.fullmatch(r"-\w*e|--regexp", option[0])
            if option[0] == word:
                next(words, None)
        elif re.fullmatch(rf"-[{flags}]+|{long_flags}", word):
            first_is_text &= word != "--files"
        else:
            return None
    return operands[1:] if first_is_text else operands


def _git_reads(arguments: tuple[str, ...], cwd: str, boundary: Boundary) -> _Reads | None:
    folder = "."
    if arguments[:1] == ("--no-pager",):
        arguments = arguments[1:]
    if arguments[:1] == ("-C",) and len(arguments) > 2:
        folder, arguments = arguments[1], arguments[2:]
        if any(map(expands, (folder, *arguments))):  # the shell and git would start from different folders
            return None
    if not arguments or not boundary.contains(folder, cwd):
        return None
    # Plain edits can lay out a bare repository, whose config names programs for git to run.
    start = Path(os.path.realpath(os.path.join(cwd, folder)))
    heads = (up / "HEAD" for up in (start, *start.parents) if up.is_relative_to(boundary.root))
    if any(os.path.isfile(head) or os.path.islink(head) for head in heads):
        return None
    subcommand, *rest = arguments
    if subcommand == "branch":
        return _Reads([]) if all(re.fullmatch(r"-[arv]+|--(all|list|show-current)", word) for word in rest) else None
    if subcommand == "grep":
        paths = _search_paths(rest, *_GIT_GREP)
    else:
        paths = _checked(_GIT_OPTIONS[subcommand], rest) if subcommand in _GIT_OPTIONS else None
    if paths is None:
        return None
    paths = [os.path.join(folder, path) for path in paths]
    # From any folder, `HEAD:file` and `:/file` reach the whole tree.
    return _Reads([*paths, boundary.workspace], is_search=True) if _shows_content(subcommand, rest) else _Reads(paths)


def _shows_content(subcommand: str, arguments: list[str]) -> bool:
    # Only as the first word is an option sure not to be another's value.
    is_summary = bool(arguments) and re.fullmatch(r"--((short|num)?stat|name-(only|status)|quiet)", arguments[0])
    if subcommand == "log" or (subcommand == "diff" and is_summary):
        return any(re.fullmatch(_GIT_CONTENT, word, re.S) for word in arguments)
    return subcommand in ("diff", "show", "grep")
