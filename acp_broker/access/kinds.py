"""The patterns to offer when a person allows a command for the rest of a run."""

import os
import re

from acp_broker.access.shell import count_assignments, has_glob, layers, parse

_MAX_RUNNERS = 4
# Their arguments say what to check or build.
_TOOLS = re.compile(
    r"pytest|py\.test|unittest|tox|nox|mypy|pyright|ruff|black|isort|flake8|pylint|jest|vitest|mocha|eslint|prettier"
    r"|tsc|rspec|rubocop|phpunit|ctest|shellcheck|gofmt|golangci-lint|rustfmt|.*\.(sh|py)"
)
_INTERPRETERS = re.compile(r"(python|pypy|perl|ruby|php|lua)[\d.]*|node|tsx|ts-node|rscript|(ba|da|z|k|c|tc|fi)?sh")
# The rest of the words are a command.
_RUNNER = re.compile(r"((uv|poetry|pipenv|pdm|hatch|pixi) run|(bundle|npm|pnpm|yarn) exec|npx|bunx|uvx) ")
# The words that say what such a program does. Its other uses stay exact.
_SUBCOMMANDS = {
    "git": r"add|commit|push|pull|fetch|checkout|switch|merge|stash|tag|branch|cherry-pick|revert|mv",
    "npm|pnpm|yarn|bun": r"run(-script)? \w\S*|test|install|ci|add|build|lint|ls|list|outdated|audit",
    r"uv|poetry|pipenv|pdm|hatch|pixi|bundle|pip[\d.]*": r"(pip )?(install|list|show|freeze)|sync|lock|add|build|test",
    "cargo|go|dotnet|swift|deno": r"build|test|check|clippy|fmt|vet|lint|doc|bench|add|get|restore|mod \w+",
    "make|just|rake|mvnw?|gradlew?": r"\w[\w:./-]*",
    "gh": r"(pr|issue|run) (view|list|diff|checks|status|create|comment|edit|watch)",
    "docker|podman|kubectl": r"(compose )?(build|ps|logs|images)",
}
# One more word would let these run, read, send or destroy anything.
_EXACT = re.compile(
    r"sudo|doas|su|pkexec|env|xargs|parallel|eval|exec|source|\.|command|builtin|trap|alias|export|declare|typeset|set"
    r"|time|timeout|nice|nohup|stdbuf|setsid|ionice|taskset|flock|watch|script|chroot|unshare|nsenter|[sl]trace|gdb"
    r"|busybox|tmux|screen|at|crontab|systemctl|launchctl|open|xdg-open|osascript|pwsh|java|npx|bunx|uvx|pipx|conda"
    r"|timeit|pdb|runpy|code|c?profile|trace|coverage|vim?|nvim|ex|ed|emacs|less|more|man|sqlite3|psql|mysql|redis-cli"
    r"|rm|rmdir|unlink|shred|truncate|dd|mkfs.*|u?mount|mv|cp|ln|install|mkdir|touch|tee|patch|ch(mod|own|grp)"
    r"|p?kill|killall|tar|zip|unzip|g(un)?zip|curl|wget|ssh|scp|sftp|rsync|nc|ncat|socat|telnet|aws|gcloud|az"
    r"|[gmn]?awk|sed|find|fd|[ef]?grep|rg|ag|cat|bat|tac|nl|head|tail|cut|sort|uniq|wc|ls|tree|du|stat|file|diff|cmp"
    r"|comm|paste|column|rev|[jy]q|od|xxd|hexdump|strings|base64|\w+sum|readlink|realpath|echo|printf|printenv|test|\["
)


def kinds_of(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Widen a refusal's exact commands to their kinds. One that no pattern could safely stand for is left out."""
    return tuple(dict.fromkeys(filter(None, map(_kind, patterns))))


def _kind(source: str) -> str | None:
    try:
        (command,) = parse(source)
    except ValueError:
        return None
    if any(map(has_glob, command.words)):
        return None
    words = layers(command.words)[-1]
    written = command.written[-len(words) :]
    start = count_assignments(words)
    for _ in range(_MAX_RUNNERS):
        if not (length := _runner_length(words[start:])):
            break
        start += length
    rest = words[start:]
    if rest and _reads_its_script(rest):
        return None
    kept = _kind_length(rest) if rest and not _runner_length(rest) else 0
    return " ".join((*written[: start + kept], "*")) if kept else source


def _runner_length(words: tuple[str, ...]) -> int:
    if words[1:2] == ("-m",) and _program(words).startswith(("python", "pypy")):
        return 2
    runner = words and _RUNNER.match(" ".join((_program(words), *words[1:2], "")))
    return runner[0].count(" ") if runner else 0


def _reads_its_script(words: tuple[str, ...]) -> bool:
    """Even its exact words would allow anything, since any script can be piped to it."""
    operands = [word for word in words[1:] if word == "-" or not word.startswith("-")]
    return bool(_INTERPRETERS.fullmatch(_program(words))) and (
        not operands or operands[0] == "-" or operands[0].startswith(("/dev/", "/proc/")) or words[1] == "-s"
    )


def _kind_length(words: tuple[str, ...]) -> int:
    """How many words to keep before a `*`; 0 to keep the command exact."""
    program = _program(words)
    if program.startswith("-") or _EXACT.fullmatch(program):
        return 0
    if _INTERPRETERS.fullmatch(program):
        return 0 if words[1].startswith(("-", "+")) else 2
    for programs, subcommands in _SUBCOMMANDS.items():
        if re.fullmatch(programs, program):
            phrases = (words[1:3], words[1:2])
            return next((len(each) + 1 for each in phrases if re.fullmatch(subcommands, " ".join(each))), 0)
    return 1 if _TOOLS.fullmatch(program) else len(words)


def _program(words: tuple[str, ...]) -> str:
    return os.path.basename(words[0]).casefold()
