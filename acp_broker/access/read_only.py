"""Commands that only read the workspace.

Options are listed by what is allowed, in full spelling. None of them writes, runs a program, names a file or follows
links while it recurses. Every word that is not known to be text is checked as if it were a path.
"""

import os
import re
from pathlib import Path

from acp_broker.access.paths import Boundary, list_folder
from acp_broker.access.patterns import word_matches
from acp_broker.access.shell import ANY_CHAR, BRACKET, HOME, STAR, expands

_MAX_GLOB_MATCHES = 2000
_GIT_HISTORY = (
    r"-[pusrwbzRMCiEFP]|-[UMCn]?\d+%?|-n|-[SGL].*|--(cached|staged|merge-base|no-index|patch|raw|summary|check|quiet"
    r"|exit-code|(short|num)stat|name-(only|status)|ignore-(all-space|space-change|blank-lines)|function-context"
    r"|oneline|graph|all|reverse|follow|merges|first-parent|abbrev-commit|left-right|full-history|relative"
    r"|no-(patch|color|merges|renames|decorate|prefix|ext-diff|textconv))"
    r"|--(stat|color|word-diff|unified|diff-filter|find-renames|decorate|abbrev|date|author|grep|since|until|after"
    r"|before|max-count|skip|branches|tags|remotes)(=.*)?"
    r"|--(pretty|format)(?!.*%[-+ ]?G)(=.*)?"  # %G runs gpg
)
_OPTIONS = {
    "cat": r"-[AbeEnstTv]+",
    "cut": r"-s|-[bcdf].*",
    "du": r"-[achkmsd\d]+|--max-depth=\d+",
    "find": r"-(i?name|i?path|i?regex|type|(max|min)depth|size|empty|[acm](time|min)|newer|prune|print0?|ls|quit"
    r"|not|and|or|a|o|\d+[a-zA-Z]?)",
    "head": r"-[qv]*[nc]?-?\d*|--(lines|bytes)(=.*)?",
    "ls": r"-[1aAcCdFghilnoprRsStu]+|--(all|color(=\w+)?)",
    "nl": r"-b[at]?",
    "pwd": r"-[LP]",
    "sleep": "",
    "sort": r"-[bfhnruV]+|-[kt].*",
    "tail": r"-[qv]*[nc]?[-+]?\d*|--(lines|bytes)(=.*)?",
    "true": "",
    "wc": r"-[clLmw]+|--(lines|words|bytes|chars)",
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
# The letters of short flags, and of short options that take a value.
_SEARCHERS = {"grep": ("acEFhHiIlLnoPqrsvwx", "ABCem"), "rg": ("acFHiIlnNoPqsSuUvwx", "ABCegmtT")}


def only_reads(words: tuple[str, ...], cwd: str, boundary: Boundary) -> bool:
    paths = _git_paths(words[1:], cwd, boundary) if words[0] == "git" else _paths(words)
    return (
        paths is not None
        and all(boundary.contains(path, cwd) for path in paths)
        and all(_expands_inside(word, cwd, boundary) for word in set(words) if expands(word))
    )


def _paths(words: tuple[str, ...]) -> list[str] | None:
    """The words that may name a file; None if the command is not known to only read."""
    match words:
        case ("echo", *_):
            return []
        case ("sed", "-n", script, *files) if re.fullmatch(r"\d+(,(\d+|\$))?p", script):
            return _checked("", files)
        case (program, *arguments) if program in _SEARCHERS:
            return _search_paths(arguments, *_SEARCHERS[program])
        case (program, *arguments) if program in _OPTIONS:
            return _checked(_OPTIONS[program], arguments)
    return None


def _checked(allowed: str, arguments: list[str]) -> list[str] | None:
    # Also after `--`, which may be only the value of the option before it.
    options = (word for word in arguments if word.startswith("-") and word != "--")
    return arguments if all(re.fullmatch(allowed, option, re.S) for option in options) else None


def _search_paths(arguments: list[str], flags: str, valued: str) -> list[str] | None:
    """Parsed exactly, because the text searched for often looks like a path."""
    operands: list[str] = []
    first_is_text = True
    words = iter(arguments)
    for word in words:
        if word == "--":
            operands += words
        elif not word.startswith("-"):
            operands.append(word)
        elif option := re.match(rf"-[{flags}]*[{valued}]|{_SEARCH_VALUED}(?![^=])", word):
            first_is_text &= not re.fullmatch(r"-\w*e|--regexp", option[0])
            if option[0] == word:
                next(words, None)
        elif re.fullmatch(rf"-[{flags}]+|{_SEARCH_FLAGS}", word):
            first_is_text &= word != "--files"
        else:
            return None
    return operands[1:] if first_is_text else operands


def _git_paths(arguments: tuple[str, ...], cwd: str, boundary: Boundary) -> list[str] | None:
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
    if any(os.path.isfile(up / "HEAD") for up in (start, *start.parents) if up.is_relative_to(boundary.root)):
        return None
    subcommand, *rest = arguments
    if subcommand == "branch":
        return [] if all(re.fullmatch(r"-[arv]+|--(all|list|show-current)", word) for word in rest) else None
    paths = _checked(_GIT_OPTIONS[subcommand], rest) if subcommand in _GIT_OPTIONS else None
    return None if paths is None else [os.path.join(folder, path) for path in paths]


def _expands_inside(word: str, cwd: str, boundary: Boundary) -> bool:
    """Whether a glob yields only workspace paths, none of which passes for an option. Errs towards more matches."""
    if HOME in word or BRACKET in word or STAR * 2 in word:
        return False
    parts = word.replace(ANY_CHAR, STAR).split("/")
    first_glob = next(index for index, part in enumerate(parts) if STAR in part)
    found = ["".join(f"{part}/" for part in parts[:first_glob])]
    for part in parts[first_glob:]:
        if not all(boundary.contains(path, cwd) for path in found):
            return False
        found = [os.path.join(path, name) for path in found for name in _names(part, os.path.join(cwd, path))]
        if len(found) > _MAX_GLOB_MATCHES:
            return False
    return all(boundary.contains(path, cwd) and not path.startswith("-") for path in found)


def _names(part: str, folder: str) -> list[str]:
    if STAR not in part:
        return [part]
    dots = [".", ".."] if part.startswith(".") else []  # dash and older bash match them
    return [name for name in (*dots, *list_folder(folder)) if word_matches(part, name)]
