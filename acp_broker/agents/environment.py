"""Which of the broker's variables a child gets, and which values are secret."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:KEYS?|PASS|PAT|AUTH|DSN|COOKIE|JWT)(?:_|$)|_PWD$|(?:TOKEN|APIKEY)(?:_|$)"
    r"|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK",
    re.IGNORECASE,
)
# These look secret and are not, and git and ssh break without them.
_HARMLESS_NAMES = ("SSH_AUTH_SOCK", "GIT_CONFIG_KEY_")
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# What an agent leaves in the environment of its commands. A child would take them for its own.
_PARENT_MARKS = re.compile(
    r"AI_AGENT|CLAUDECODE|CLAUDE_(?:PID|EFFORT|AGENT_SDK_VERSION|PROJECT_DIR|ENV_FILE)"
    r"|CLAUDE_CODE_(?:CHILD_.*|SESSION_.*|MESSAGING_.*|STARTER_.*|STARTUP_.*|EMIT_.*|ENTRYPOINT|EXECPATH|SSE_PORT)"
    r"|CODEX_(?:SANDBOX.*|THREAD_ID|CI)|GEMINI_CLI|GEMINI_CLI_IDE_.*|OPENCODE|OPENCODE_PID|HERMES_SESSION_.*"
)
_MIN_SECRET_LENGTH = 8
_MIN_SECRET_WORD_LENGTH = 16


def inheritable(env: Mapping[str, str], passed: Iterable[str], config_files: Iterable[str]) -> dict[str, str]:
    """`env` without secrets and marks of a parent agent, but with those that `passed` or the files name."""
    passed = list(passed)
    named = {word for file in config_files for word in re.findall(r"\w+", _read(file, env))}

    def is_kept(name: str, value: str) -> bool:
        if _PARENT_MARKS.fullmatch(name):
            return name in passed
        if _has_secret_name(name) or (_PASSWORD_IN_URL.search(value) and not name.lower().endswith("_proxy")):
            return name in named or any(fnmatchcase(name, pattern) for pattern in passed)
        return True

    return {name: value for name, value in env.items() if is_kept(name, value)}


def secret_values(env: Mapping[str, str]) -> set[str]:
    values = {value.strip() for name, value in env.items() if _has_secret_name(name)}
    values.update(password for value in env.values() for password in _PASSWORD_IN_URL.findall(value))
    return set(filter(_is_distinctive, values))


def _has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not name.startswith(_HARMLESS_NAMES)


def _is_distinctive(value: str) -> bool:
    """A plain word such as `postgres`, or the path of a key file, also occurs in ordinary text and must stay there."""
    if value.startswith("/") and Path(value[:200]).parent.is_dir():
        return False
    return len(value) >= (_MIN_SECRET_WORD_LENGTH if value.isalpha() and value.islower() else _MIN_SECRET_LENGTH)


def _read(file: str, env: Mapping[str, str]) -> str:
    with suppress(OSError):
        path = re.sub(r"\$(\w+)", lambda match: env.get(match[1], "/dev/null"), file)
        return Path(path).read_text(errors="replace")
    return ""
