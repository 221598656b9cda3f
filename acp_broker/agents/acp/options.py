"""A session's mode and model, in the several ways that agents offer them."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from acp_broker.agents.acp.shapes import tables_at, text_at
from acp_broker.agents.failure import AgentFailure
from acp_broker.rpc.errors import RpcError


class _Option(NamedTuple):
    current: str | None
    choices: list[str]
    method: str
    value_key: str
    config_id: str | None = None


class Options:
    def __init__(self) -> None:
        self._options: dict[str, _Option] = {}

    def current(self, category: str) -> str | None:
        return option.current if (option := self._options.get(category)) else None

    def learn(self, source: Any) -> None:
        """Take in a session's result, or an update, as far as it tells of options."""
        for category in ("mode", "model"):
            key, title = f"{category}Id", category.title()
            if current := text_at(source, f"{category}s.current{title}Id"):
                offered = tables_at(source, f"{category}s.available{title}s")
                choices = [str(item.get(key, item.get("id"))) for item in offered]
                self._options[category] = _Option(current, choices, f"session/set_{category}", key)
        for listed in reversed(tables_at(source, "configOptions")):
            if config_id := text_at(listed, "id"):
                groups = tables_at(listed, "options")
                values = [text_at(item, "value") for group in groups for item in tables_at(group, "options") or [group]]
                self._options[text_at(listed, "category") or config_id] = _Option(
                    text_at(listed, "currentValue"),
                    list(filter(None, values)),
                    "session/set_config_option",
                    "value",
                    config_id,
                )
        if (mode := text_at(source, "currentModeId")) and "mode" in self._options:
            self._options["mode"] = self._options["mode"]._replace(current=mode)

    async def choose(self, call: Callable[[str, Any], Awaitable[Any]], session_id: str, name: str, value: str) -> None:
        """Set the mode, model or effort, and read it back."""
        category = "thought_level" if name == "effort" and name not in self._options else name
        option = self._options.get(category)
        if option is None:
            raise unsettable(name, value, "the agent has no such setting")
        # A model that was named on the agent's command line is echoed back unchecked.
        if option.current == value and (name != "model" or value in (option.choices or [value])):
            return
        if value not in option.choices:
            raise unsettable(name, value, f"the agent offers {', '.join(option.choices[:60])}")
        params = {"sessionId": session_id, option.value_key: value}
        if option.config_id:
            params["configId"] = option.config_id
        else:
            # These methods answer with nothing. An agent that disagrees can only say so in an update.
            self._options[category] = option._replace(current=value)
        try:
            self.learn(await call(option.method, params))
        except RpcError as error:
            raise unsettable(name, value, error.message) from None
        if self.current(category) != value:
            raise unsettable(name, value, f"the agent stayed on {self.current(category)!r}")


def unsettable(name: str, value: str, cause: str) -> AgentFailure:
    hint = "Check the agent's version and its managed settings." if name == "mode" else f"Choose another {name}."
    return AgentFailure("launch", f"Could not set the {name} to {value!r}: {cause}.", hint)
