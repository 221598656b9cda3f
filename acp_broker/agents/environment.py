"""Which of the broker's variables a child gets, and which values are secret."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from urllib.parse import unquote

from acp_broker.agents.catalog import Agent
from acp_broker.contract.config import McpServer

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:KEYS?|PASS|PAT|AUTH|AUTHORIZATION|DSN|COOKIE|JWT)(?:_|$)|_PWD$|(?:TOKEN|APIKEY)(?:_|$)"
    r"|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK",
    re.IGNORECASE,
)
# These look secret and are not, and git and ssh break without them.
_HARMLESS_NAMES = ("SSH_AUTH_SOCK", "GIT_CONFIG_KEY_")
_PASSWORD_IN_URL = re.compile(r"://[^/:\s]*+:([^/?#\s]+)@")
# What an agent leaves in the environment of its commands. A child would take them for its own.
_PARENT_MARKS = re.compile(
    r"ACP_BROKER_GUARD|AI_AGENT|CLAUDECODE|CLAUDE_(?:PID|EFFORT|AGENT_SDK_VERSION|PROJECT_DIR|ENV_FILE)"
    r"|CLAUDE_CODE_(?:CHILD_.*|SESSION_.*|MESSAGING_.*|STARTER_.*|STARTUP_.*|EMIT_.*|ENTRYPOINT|EXECPATH|SSE_PORT)"
    r"|CODEX_(?:SANDBOX.*|THREAD_ID|CI)|GEMINI_CLI(?:_IDE_.*|_IN_SHELL)?|GEMINI_PROJECT_DIR"
    r"|OPENCODE|OPENCODE_PID|HERMES_SESSION_.*"
)
# In JSON, TOML or YAML. A variable's name, a reference to one, a path and an address are no literal keys.
_LITERAL_SETTING = re.compile(r"""\b([\w-]++)["']?\s*[:=]\s*["']?(?:Bearer )?(?![A-Z_]+\b|/)([\w.+/=-]{16,})""")
_NAMED_VALUE = re.compile(r"([\w-]++)(?:=|: *)(?:Bearer )?([^\s&#]+)")
_WORD = re.compile(r"(?:[A-Z]{1,15}|[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*)\d{0,4}|\d{1,5}")
_PASSPHRASE = re.compile(r"[\w -]{20,}")
_MIN_SECRET_LENGTH = 8
_MIN_SECRET_WORD_LENGTH = 16


def environment_for(agent: Agent) -> dict[str, str]:
    """Ours without secrets and marks of a parent agent, but with those that the agent and its profile name."""
    adapter, profile = agent.adapter, agent.profile
    switched_on = [names for switch, names in adapter.credentials_if.items() if switch in {*os.environ, *profile.env}]
    passed = list(chain(adapter.credentials, profile.pass_env, *switched_on))
    named = set(re.findall(r"\w+", own_config(agent)))

    def is_kept(name: str, value: str) -> bool:
        if _PARENT_MARKS.fullmatch(name):
            return name in passed
        if _is_secret(name, value):
            return name in named or any(fnmatchcase(name, pattern) for pattern in passed)
        return True

    kept = {name: value for name, value in os.environ.items() if is_kept(name, value) and name not in agent.unset}
    return {**_from_env_files(agent), **kept, **profile.env}


def secrets_filter(agent: Agent) -> Callable[[Mapping[str, str]], dict[str, str]]:
    """Takes out of an environment what the agent's commands may not have. Its profile can pass a secret by name."""
    adapter, profile, base = agent.adapter, agent.profile, environment_for(agent)
    patterns = list(chain(adapter.credentials, *adapter.credentials_if.values()))
    named, from_files = set(re.findall(r"\w+", own_config(agent))), _from_env_files(agent).keys() - os.environ.keys()
    secrets = known_secrets([agent], ())

    @cache
    def is_kept(name: str, value: str) -> bool:
        is_own = name in named or any(fnmatchcase(name, pattern) for pattern in patterns)
        is_passed = name in profile.env or any(fnmatchcase(name, pattern) for pattern in profile.pass_env)
        if name in profile.pass_env or (is_passed and not is_own and value == base.get(name)):
            return True
        holds_secret = not name.lower().endswith("_proxy") and any(secret in value for secret in secrets)
        return not (_is_secret(name, value) or holds_secret or name in from_files)

    return lambda env: {name: value for name, value in env.items() if is_kept(name, value)}


def withheld_from(env: Mapping[str, str]) -> list[str]:
    """The names of our secret variables that `env` lacks."""
    return sorted(name for name, value in os.environ.items() if value and name not in env and _is_secret(name, value))


def own_config(agent: Agent) -> str:
    """The text of the agent's own settings."""
    texts = [os.environ.get(name, "") for name in agent.adapter.config_variables]
    return "\n".join([*texts, *map(_read, paths_of(agent, agent.adapter.config_files))])


def paths_of(agent: Agent, templates: Iterable[str]) -> list[Path]:
    """Expand the variable that each starts with, and skip those whose variable is unset."""
    env = {**os.environ, **agent.profile.env}
    parts = (template.removeprefix("$").partition("/") for template in templates)
    return [Path(env[variable], rest) for variable, _, rest in parts if env.get(variable)]


def known_secrets(agents: Iterable[Agent], servers: Iterable[McpServer]) -> set[str]:
    sources: list[Mapping[str, str]] = [os.environ]
    for agent in agents:
        sources += (agent.profile.env, _from_env_files(agent))
        sources += ({name: value} for name, value in _LITERAL_SETTING.findall(own_config(agent)))
    return set().union(*map(_secret_values, sources), *map(_server_secrets, servers))


def secret_names(env: Mapping[str, str]) -> list[str]:
    return sorted(name for name, value in env.items() if value and _has_secret_name(name))


def _from_env_files(agent: Agent) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in filter(None, map(_read, paths_of(agent, agent.adapter.env_files))):
        from dotenv import dotenv_values

        found |= {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value}
    return found


def _secret_values(env: Mapping[str, str]) -> set[str]:
    values = {env[name].removeprefix("Bearer ").strip() for name in secret_names(env)}
    values.update(password for value in env.values() for password in _PASSWORD_IN_URL.findall(value))
    return set(filter(_is_distinctive, values))


def _server_secrets(server: McpServer) -> set[str]:
    """A server takes its key under any name and in any place, so the look of a value counts too."""
    settings = {name: os.environ.get(name, "") for name in server.pass_env} | server.env | server.headers
    arguments = (server.command or [])[1:]
    texts = [*settings.values(), *arguments, server.url or ""]
    flags = [
        (flag, value) for flag, value in pairwise(arguments) if re.fullmatch(r"-[\w-]+", flag) and value[:1] != "-"
    ]
    named = [*settings.items(), *flags, *chain.from_iterable(map(_NAMED_VALUE.findall, texts))]
    found = set().union(*(_secret_values({name: value}) for name, value in [*named, *(("", text) for text in texts)]))
    found.update(filter(_PASSPHRASE.fullmatch, settings.values()))
    found.update(part for text in texts for part in _parts_of(text) if _looks_random(part))
    return found | set(filter(_is_distinctive, map(unquote, found)))


def _parts_of(text: str) -> Iterator[str]:
    for word in re.findall(r"""[^\s"',;{}]+""", re.sub(r"\A-[\w-]+=", "", text)):
        if "://" in word:
            yield from re.split(r"[/:@?&=#]", word)
        elif not _is_place(word):
            yield word
            yield from (part for part in re.split(r"[:=]", word) if not _is_place(part))


def _is_place(word: str) -> bool:
    """A flag, a package of npm, or a path, which need not exist yet."""
    top = "/".join(word.split("/")[: 2 if word.startswith("/") else 1])
    return bool(re.fullmatch(r"--[a-z\d-]+|@[\w.-]+/[\w.@^-]+", word)) or os.path.exists(os.path.expanduser(top))


def _looks_random(value: str) -> bool:
    """As opposed to words and small numbers, such as `application/json` or `us-east-1`."""
    runs = re.findall(r"[A-Za-z\d!$%^#+]{6,}", value)
    return len(value) >= _MIN_SECRET_LENGTH and not all(map(_WORD.fullmatch, runs))


def _is_secret(name: str, value: str) -> bool:
    return _has_secret_name(name) or bool(_PASSWORD_IN_URL.search(value) and not name.lower().endswith("_proxy"))


@cache
def _has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.replace("-", "_"))) and not name.startswith(_HARMLESS_NAMES)


def _is_distinctive(value: str) -> bool:
    """A plain word such as `postgres`, or the path of a key file, also occurs in ordinary text and must stay there."""
    if value.startswith("/") and os.path.exists(value):
        return False
    return len(value) >= (_MIN_SECRET_WORD_LENGTH if value.isalpha() and value.islower() else _MIN_SECRET_LENGTH)


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(encoding="utf-8-sig", errors="replace")
    return ""
