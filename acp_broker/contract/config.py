"""The user's config: defaults for tasks, profiles for agents, and limits."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.folders import default_config_file
from acp_broker.contract.model import Duration, Input, Name, parse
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
    max_queued: int = Field(default=10_000, ge=0)
    startup_timeout: Duration = 120
    max_frame_bytes: int = Field(default=64 * _MIB, ge=1024)
    max_transcript_bytes: int = Field(default=256 * _MIB, ge=1024)


class Profile(TaskSettings):
    """An agent of the user's own, or settings for the built-in adapter of the same name."""

    command: Command | None = None
    description: str | None = None
    env: dict[Variable, Word] = {}
    pass_env: list[Variable] = []


class Config(Input):
    default_agent: Name | None = None
    defaults: TaskSettings | None = None
    agents: dict[Name, Profile] = {}
    limits: Limits = Field(default_factory=Limits)


def load_config(path: str | os.PathLike[str] | None, check: Callable[[Config], None]) -> Config:
    """Read the named file, else $ACP_BROKER_CONFIG, else the one in the user's config folder if there is one."""
    named = path or os.environ.get("ACP_BROKER_CONFIG")
    file = Path(named).expanduser() if named else default_config_file()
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
