"""One ACP session: its settings, its history on disk, and which of the scenario's turns it has played."""

import json
import os

from .wire import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError, Table, append_to_file, encode_frame

# A setting's id, the [agent] flag that lists its choices, and its ACP category.
SETTINGS = {
    "mode": ("modes", "mode"),
    "model": ("models", "model"),
    "effort": ("efforts", "thought_level"),
}


def text_chunk(kind: str, text: str) -> Table:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def prompt_text(params: Table) -> str:
    return "\n".join(block["text"] for block in params["prompt"] if block["type"] == "text")


class Session:
    def __init__(self, session_id: str, cwd: str, scenario: Table, mcp_servers: list[Table] | None = None) -> None:
        flags = scenario["agent"]
        self.id = session_id
        self.cwd = cwd
        self.mcp_servers = mcp_servers or []
        self._turns: list[Table] = scenario["turns"]
        self._played: set[int] = set()
        self._choices: dict[str, list[str]] = {
            name: choices for name, (flag, _) in SETTINGS.items() if (choices := flags.get(flag) or _asked_for(name))
        }
        self._ignored_settings = flags.get("ignore_settings", [])
        self.settings = {name: choices[0] for name, choices in self._choices.items()}
        self._history_path = os.path.join(cwd, flags["history"], f"{session_id}.jsonl") if "history" in flags else None

    def encode_update(self, update: Table) -> bytes:
        return encode_frame({"method": "session/update", "params": {"sessionId": self.id, "update": update}})

    def begin_turn(self, prompt: str) -> Table:
        """Remember the prompt, and return the scenario's turn for it."""
        turn = self._take_turn(prompt)
        self.remember(self.encode_update(text_chunk("user_message_chunk", prompt)))
        return turn

    def _take_turn(self, prompt: str) -> Table:
        fitting = [index for index, turn in enumerate(self._turns) if turn.get("match", "") in prompt]
        if not fitting:
            raise RpcError(INTERNAL_ERROR, f"No turn of the scenario matches the prompt {prompt[:200]!r}")
        chosen = next((index for index in fitting if index not in self._played), fitting[-1])
        self._played.add(chosen)
        return self._turns[chosen]

    def remember(self, frames: bytes) -> None:
        if self._history_path and self.id:
            append_to_file(self._history_path, frames)

    def forget(self) -> None:
        if self._history_path and os.path.isfile(self._history_path):
            os.remove(self._history_path)
        self._history_path = None

    def restore(self) -> list[bytes]:
        """Go on from the turns that an earlier process played, and return its updates."""
        if not (self._history_path and os.path.isfile(self._history_path)):
            raise RpcError(RESOURCE_NOT_FOUND, f"Session not found: {self.id}")
        with open(self._history_path, "rb") as history:
            frames = history.readlines()
        for frame in frames:
            update = json.loads(frame)["params"]["update"]
            if update["sessionUpdate"] == "user_message_chunk":
                self._take_turn(update["content"]["text"])
        return frames

    def change_setting(self, name: str, value: str) -> None:
        if value not in self._choices.get(name, []):
            raise RpcError(INVALID_PARAMS, f"Unknown {name}: {value}")
        if name not in self._ignored_settings:
            self.settings[name] = value

    def config_options(self) -> list[Table]:
        return [
            {
                "id": name,
                "name": name.title(),
                "category": SETTINGS[name][1],
                "type": "select",
                "currentValue": self.settings[name],
                "options": [{"value": choice, "name": choice} for choice in choices],
            }
            for name, choices in self._choices.items()
        ]

    def describe_settings(self) -> Table:
        description: Table = {"configOptions": self.config_options()} if self.settings else {}
        if "mode" in self.settings:
            description["modes"] = {
                "currentModeId": self.settings["mode"],
                "availableModes": [{"id": mode, "name": mode} for mode in self._choices["mode"]],
            }
        return description


def _asked_for(setting: str) -> list[str]:
    """A stand-in whose scenario lists no choices offers the one that the task names."""
    value = os.environ.get(f"ACP_BROKER_STUB_{setting.upper()}")
    return [value] if value else []
