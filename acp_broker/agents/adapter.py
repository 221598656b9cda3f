"""An adapter is data: how to find, start, restrain and read one kind of agent."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, Literal

from acp_broker.contract.config import read_toml
from acp_broker.contract.model import Input, parse
from acp_broker.contract.run import EnforcedBy, ErrorKind

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the adapters inside the package. A checkout keeps them beside it.
FOLDER = _PACKAGE / "adapters" if (_PACKAGE / "adapters").is_dir() else _PACKAGE.parent / "adapters"


class Package(Input):
    npm: str
    version: str
    min_node: int | None = None


class Setup(Input):
    """How to start the agent. An adapter has layers of these, and all that apply to a run are merged in order."""

    when: list[str] = []
    """Conditions that must all hold. `read|edit` holds if either does."""
    args: list[str] = []
    env: dict[str, Any] = {}
    """A table becomes JSON, laid over the JSON that the variable already holds."""
    files: dict[str, str] = {}
    """Written to the run's private folder."""
    session: dict[str, Any] = {}
    """Further params of the request that opens the session."""
    mode: str | None = None
    enforced_by: EnforcedBy = "requests"
    instructions: list[str] = []
    """Project files that the agent no longer reads by itself, so that the brief must carry them."""
    brief: list[str] = []
    leftovers: list[str] = []
    """Empty files and folders that the agent leaves in the workspace."""


class ErrorRule(Input):
    kind: ErrorKind
    pattern: str


class Dialect(Input):
    """Where the agent's use of ACP is its own. A path is the keys that lead to a value, joined by dots."""

    steering: Literal["advertised"] = "advertised"
    sends_late_chunks: bool = True
    notices_lack_message_id: bool = False
    failure_sign: dict[str, str] = {}
    """Paths in an update, with the value that marks the turn as failed."""
    errors: list[ErrorRule] = []
    model_path: str | None = None
    mcp_server_path: str | None = None
    search_path_keys: dict[str, list[str]] = {}
    """For each local search tool, the keys of its input that say where it looks, if not in the workspace."""


class Adapter(Input):
    description: str
    command: list[str]
    package: Package | None = None
    cli: str | None = None
    """The vendor's own command. Having it counts as having the agent."""
    login: str | None = None
    credentials: list[str] = []
    """Patterns of the secret variables that the agent needs."""
    credentials_if: dict[str, list[str]] = {}
    """Further patterns that apply when a variable is set."""
    config_files: list[str] = []
    """The agent's own settings. A secret variable that they name is passed on too."""
    dialect: Dialect = Dialect.model_construct()
    setup: list[Setup] = []

    def setup_for(self, facts: Collection[str]) -> Setup:
        merged: dict[str, Any] = {}
        for layer in self.setup:
            if all(any(fact in facts for fact in condition.split("|")) for condition in layer.when):
                merged = merge(merged, {name: getattr(layer, name) for name in layer.model_fields_set})
        return Setup.model_construct(**merged)


def merge(lower: Any, upper: Any) -> Any:
    """Tables merge, lists add up, and other values are replaced."""
    if isinstance(lower, dict) and isinstance(upper, dict):
        return {**lower, **{key: merge(lower.get(key), value) for key, value in upper.items()}}
    if isinstance(lower, list) and isinstance(upper, list):
        return lower + upper
    return upper


@cache
def built_in_names() -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in FOLDER.iterdir() if file.suffix == ".toml"))


@cache
def built_in(name: str) -> Adapter:
    file = FOLDER / f"{name}.toml"
    return parse(Adapter, read_toml(file), source=str(file))
