"""An adapter is data: how to find, start, restrain and read one kind of agent."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, Literal

from acp_broker.contract.config import Terminal, read_toml
from acp_broker.contract.model import Input, parse
from acp_broker.contract.run import EnforcedBy, ErrorKind

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the adapters inside the package. A checkout keeps them beside it.
FOLDER = _PACKAGE / "adapters" if (_PACKAGE / "adapters").is_dir() else _PACKAGE.parent / "adapters"


_FAILED_STATUS = r"(?:40[0-3]|429|5\d\d)"
_PROVIDER_ERROR = (
    r"\W{0,3}(?:(?:Internal error|Error|Exception): )?(?:API (?:Error|call failed)\b|error\W+(?:code|message|type)\W"
    rf"|(?:HTTP|Error(?: code)?|status):? {_FAILED_STATUS}\s?[:({{-]|{_FAILED_STATUS} (?:Unauthorized|Too Many)"
    r"|Failed to authenticate|(?:Invalid|Incorrect|Missing) API key(?:\s?[.:·]|$| provided)"
    r"|Rate limit (?:exceeded|reached)|Credit balance is too low"
    r"|You(?:'ve| have)? (?:hit|reached|exceeded) your .{0,20}(?:limit|quota))"
)


class Sandbox(Input):
    """What the agent needs under bubblewrap. A path may start with a variable, and is skipped if that is unset."""

    writable: list[str] = []
    read_only: list[str] = []
    """Names inside those folders that would let one run change how the next behaves. Folders end in a slash."""
    read_only_if_present: list[str] = []
    """Likewise, but harmless for the agent to create, so that no empty one is put in its place."""
    never_left_empty: list[str] = []
    """Paths whose empty stand-in must go again. The others stay, since removing one unmounts it in other runs."""


class ShellUse(Input):
    """How the agent calls the shell that the broker gives it in place of bash."""

    command_pattern: str = "(?P<command>.*)"
    """Matches the script after `-c`. The model's command is in the group `command`, or in shell quotes in `quoted`.

    `folder` is where the script goes first, and `folder_file` where the agent looks for the folder that it ended in.
    """
    asks: bool = True
    """Whether it asks the broker before each command. If not, a command is judged when it reaches the shell."""
    keeps_state: bool = False
    """Its own lines around the command carry variables from one to the next, so they run in the sandbox too."""
    file_tool_pattern: str | None = None
    """Found in the last word of a call that is the work of a file tool."""
    hook_variable: str | None = None
    """Set only for the user's hooks, which are no commands of the model's."""
    has_own_sandbox: bool = False


class Package(Input):
    registry: Literal["npm", "pypi"] = "npm"
    name: str
    version: str
    extras: str = ""
    min_node: int | None = None


class Setup(Input):
    """How to start the agent. An adapter has layers of these, and all that apply to a run are merged in order."""

    when: list[str] = []
    """Conditions that must all hold. `read|edit` holds if either does, `config:KEY` if its own settings name it.

    An editor's lead gets only the `env` of the layer for `lead`.
    """
    args: list[str] = []
    node_args: list[str] = []
    """For Node, where the broker starts the agent's program with it."""
    env: dict[str, Any] = {}
    """A table is laid over the JSON that the variable holds already, and a list goes before its search path."""
    files: dict[str, Any] = {}
    """Written to the run's private folder, a table as JSON or, by the file's name, as TOML."""
    programs: dict[str, str] = {}
    """Likewise, but copied from the named file among the adapters."""
    copy_config_to: str | None = None
    """Where in the private folder to put copies of the agent's config files."""
    also_copy: list[str] = []
    session: dict[str, Any] = {}
    """Further params of the request that opens the session."""
    mode: str | None = None
    enforced_by: EnforcedBy = "requests"
    confines_commands: bool = False
    """Whether a command that the agent asks about will run in a sandbox, unless it asks to leave."""
    denial_reason: Literal["error", "option", "file"] | None = None
    """How the reason for a denial reaches the model: as the request's error, in place of an option's id, or through
    `denials/CALL_ID` in the private folder. Otherwise it is told in a further turn, if the denial ends the turn."""
    instructions: list[str] = []
    """Project files that the agent no longer reads by itself, so that the brief must carry them."""
    brief: list[str] = []
    refuse: str | None = None
    """Why the agent cannot run this way, and the way out."""
    hazards: dict[str, str] = {}
    """Project files that the agent would obey whatever it is told, by glob, with a pattern for their content."""
    leftovers: list[str] = []
    """Empty files and folders that the agent leaves in the workspace."""


class ErrorRule(Input):
    kind: ErrorKind
    pattern: str


class Dialect(Input):
    """Where the agent's use of ACP is its own. A path is the keys that lead to a value, joined by dots."""

    steering: Literal["advertised", "extension", "second_prompt"] = "advertised"
    """The steering extension if the agent says that it has it, that extension regardless, or a concurrent prompt."""
    tokens: Literal["per_turn", "per_session", "unusable"] = "per_turn"
    input_includes_cached: bool = False
    reports_cost: bool | None = None
    sends_late_chunks: bool = True
    notices_lack_message_id: bool = False
    notice_text: str | None = None
    """How a message begins that is the program's own, though it is sent as the model's."""
    usage_ends_message: bool = False
    """Its messages have no ids, and only a usage update stands between two answers in one turn."""
    failure_sign: dict[str, str] = {}
    """Paths in an update, with the value that marks the turn as failed."""
    failure_text: str | None = _PROVIDER_ERROR
    """How an answer begins that is really a provider's error, for an agent that has no better sign."""
    last_retry: str | None = None
    """The thought or line that announces one retry too many, for an agent whose retries cannot be limited."""
    errors: list[ErrorRule] = []
    model_path: str | None = None
    model_path_in_result: str | None = None
    version_in_banner: str | None = None
    model_in_setup: bool = False
    """The model is chosen before the start, and read back with a `provider:` in front."""
    fallback_model: str | None = None
    """Models that the agent turns to unasked when the user's own has no key."""
    credential_path: str | None = None
    credential_in_config: str | None = None
    mcp_server_path: str | None = None
    mcp_tool_prefix: str = "mcp__{}__"
    """Without that path, how the name of a server's tool begins."""
    mcp_name_prefix: str = ""
    command_path: str = "rawInput.command"
    command_prefix: str | None = None
    """A pattern for what the adapter puts before each command."""
    leaves_sandbox_path: str | None = None
    search_without_content: list[str] = []
    """Search tools that give only names."""
    cwd_in_content: str | None = None
    announces_after_asking: bool = False
    search_path_keys: dict[str, list[str]] = {}
    """For each local search tool, the keys of its input that say where it looks, if not in the workspace."""


class Adapter(Input):
    description: str
    command: list[str]
    tested: bool = False
    terminal: Terminal | None = None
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
    config_variables: list[str] = []
    """Variables that hold such settings."""
    env_files: list[str] = []
    """The user's dotenv files for this agent. Their variables are passed on, and their secrets known."""
    read_at_start: list[str] | None = None
    """Files in or above the workspace, or in the agent's state, whose change makes a spare stale. None: no spares."""
    rules: Literal["claude", "codex", "gemini", "opencode"] | None = None
    """The format of its own deny rules."""
    own_output: list[str] = []
    """Globs of the folders where it keeps long output for its model to read, with `{{session}}` in them."""
    shell: ShellUse | None = None
    sandbox: Sandbox = Sandbox.model_construct()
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
