"""The user's config: defaults for tasks, profiles for agents, and limits."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.folders import default_config_file
from acp_broker.contract.model import Duration, Input, Name, PathText, parse
from acp_broker.contract.task import TaskSettings

_MIB = 1024 * 1024

Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Variable = Annotated[str, Field(pattern=r"^[^\x00=]+$")]
Command = Annotated[
    list[Word],
    Field(min_length=1),
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
]


class Limits(Input):
    max_concurrent: int = Field(default=8, ge=1)
    max_children: int = Field(default=5, ge=1)
    max_depth: int = Field(default=2, ge=1)
    max_spares: int = Field(default=2, ge=0)
    spare_timeout: Duration = 600
    question_timeout: Duration = 600
    keep_transcripts: Duration = 30 * 86400
    max_queued: int = Field(default=10_000, ge=0)
    startup_timeout: Duration = 120
    max_frame_bytes: int = Field(default=64 * _MIB, ge=1024)
    max_transcript_bytes: int = Field(default=256 * _MIB, ge=1024)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]


class Terminal(Input):
    """How to talk to an agent that has a prompt in place of ACP. Patterns see its output without escapes."""

    ready: Pattern
    """What it prints when it first takes input."""
    done: Pattern | None = None
    """What it prints when a turn is over, if that is not `ready` again."""
    multiline: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    """The lines that open and close a message of several lines. Without them a message is sent as one line."""
    answer: Pattern | None = None
    """The last match's first group is the answer. Without it, all of the turn's output is."""
    noise: Pattern | None = None
    error: Pattern | None = None


class Profile(TaskSettings):
    """An agent of the user's own, a specialist that extends another, or settings for the adapter of the same name."""

    command: Command | None = None
    extends: Name | None = None
    description: str | None = None
    env: dict[Variable, Word] = {}
    pass_env: list[Variable] = []
    launcher: Command | None = None
    terminal: Terminal | None = None
    max_concurrent: int | None = Field(default=None, ge=1)


class McpServer(Input):
    command: Command | None = None
    env: dict[Variable, Word] = {}
    pass_env: list[Variable] = []
    url: str | None = None
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("needs either a command or a url")
        return self


class Config(Input):
    default_agent: Name | None = None
    trusted: list[PathText] = []
    bring: list[PathText] = []
    """Globs of ignored files and folders that a worktree gets, however large they are."""
    defaults: TaskSettings | None = None
    agents: dict[Name, Profile] = {}
    mcp_servers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")], McpServer] = {}
    limits: Limits = Field(default_factory=Limits)

    @field_validator("trusted")
    @classmethod
    def _are_absolute(cls, paths: list[str]) -> list[str]:
        if relative := [path for path in paths if not path.startswith(("/", "~"))]:
            raise ValueError(f"{relative[0]!r} should be an absolute path")
        return paths

    def with_profile(self, name: str, overlay: Profile) -> "Config":
        profile = self.agents.get(name) or Profile.model_construct()
        update = overlay.model_dump(exclude_unset=True)
        update["pass_env"] = list(dict.fromkeys([*profile.pass_env, *overlay.pass_env]))
        return self.model_copy(update={"agents": {**self.agents, name: profile.model_copy(update=update)}})

    def trusts(self, folder: Path) -> bool:
        return any(folder.is_relative_to(os.path.realpath(os.path.expanduser(path))) for path in self.trusted)


def load_config(path: str | os.PathLike[str] | None, check: Callable[[Config], None]) -> Config:
    """Read the named file, else $ACP_BROKER_CONFIG, else the one in the user's config folder if there is one."""
    named = path or os.environ.get("ACP_BROKER_CONFIG")
    file = Path(os.path.expanduser(named)) if named else default_config_file()
    if not named and not file.exists():
        # Nothing to check, so no validator need be built.
        return Config.model_construct(limits=Limits.model_construct())
    config = parse(Config, read_toml(file), source=str(file))
    try:
        check(config)
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None
    return config


def read_toml(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{file}: not UTF-8 text at byte {error.start}; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{file}: not valid TOML: {error}") from None
