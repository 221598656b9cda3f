"""The slash commands, with which the person directs children without the lead."""

import re
from typing import NamedTuple

from acp_broker.agents.acp.shapes import tables_at, text_at
from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError, InvalidInput
from acp_broker.contract.task import SteerMode
from acp_broker.interfaces.cli.describe import activity, table
from acp_broker.interfaces.editor.children import Child, Children
from acp_broker.interfaces.editor.client import fenced
from acp_broker.interfaces.editor.link import Table
from acp_broker.interfaces.editor.views import name_of
from acp_broker.support.text import one_line, some

_COMMANDS = {
    "delegate": ("Hand a goal to another agent, in the background", "[-a AGENT] GOAL"),
    "steer": ("Correct or add to a live run's goal now", "[RUN] TEXT"),
    "queue": ("Give a live run more to do after its turn", "[RUN] TEXT"),
    "runs": ("Show this session's runs, and stop nothing", None),
    "cancel-run": ("Stop a run and its descendants", "[RUN | all]"),
    "undo": ("Take back a run's changes", "RUN"),
}
_FINAL_RUNS_SHOWN = 10
_SHORTEST_ID = 4


class Command(NamedTuple):
    name: str
    text: str = ""
    attached: str | None = None


def with_ours(theirs: list[Table]) -> list[Table]:
    ours = [
        {"name": name, "description": description, **({"input": {"hint": hint}} if hint else {})}
        for name, (description, hint) in _COMMANDS.items()
    ]
    return [*(command for command in theirs if text_at(command, "name") not in _COMMANDS), *ours]


class Commands:
    def __init__(self, person: Broker, children: Children) -> None:
        self.leads_own: list[Table] = []
        self._person = person
        self._children = children

    def find(self, prompt: Table, *, had_children: bool) -> Command | None:
        blocks = tables_at(prompt, "prompt")
        text = "".join(text_at(block, "text") or text_at(block, "uri") or "" for block in blocks).strip()
        if text == "?":
            return Command("runs") if self._children.live or had_children else None
        if not (match := re.match(r"/(\S+)\s*", text)) or match[1] not in _COMMANDS:
            return None
        # A lead's command of the same name keeps its meaning while there is no child to direct.
        if match[1] in ("steer", "queue") and not self._children.live and self._lead_has(match[1]):
            return None
        if match[1] == "undo" and not text[match.end() :] and self._lead_has("undo"):
            return None
        files = [(text_at(block, "resource.uri"), text_at(block, "resource.text")) for block in blocks]
        attached = "\n\n".join(f"{uri}\n{fenced(content)}" for uri, content in files if content)
        return Command(match[1], text[match.end() :], attached or None)

    async def perform(self, command: Command, within_ceiling: Broker) -> str:
        """The reply, which is also where a refusal goes."""
        try:
            match command.name:
                case "delegate":
                    return await self._delegate(command, within_ceiling)
                case "steer" | "queue":
                    return await self._steer(command.text, "queue" if command.name == "queue" else "auto")
                case "cancel-run":
                    return await self._cancel(command.text)
                case "undo":
                    run = await self._person.undo(command.text)
                    return f"The changes of {name_of(run)} are taken back." if run.changes else "It changed no file."
            return await self._runs()
        except BrokerError as error:
            return f"`/{command.name} {_COMMANDS[command.name][1] or ''}` failed: {error}"

    def _lead_has(self, name: str) -> bool:
        return any(command.get("name") == name for command in self.leads_own)

    async def _delegate(self, command: Command, broker: Broker) -> str:
        named = re.match(r"(?:-a|--agent)[\s=]+(\S+)\s*", command.text)
        goal, agent = (command.text[named.end() :], named[1]) if named else (command.text, None)
        attached: Table = {"context": command.attached} if command.attached else {}
        run = await (await broker.spawn(goal, agent=agent, **attached)).status()
        self._children.adopt(run)
        return f"Started {name_of(run)}."

    async def _steer(self, text: str, mode: SteerMode) -> str:
        child, text = self._choose(text)
        return f"To {name_of(child.run)}: {await self._person.steer(child.run.id, text, mode)}."

    async def _cancel(self, text: str) -> str:
        if text == "all":
            chosen = self._children.live
        else:
            child, rest = self._choose(text)
            if rest:
                raise InvalidInput(f"this session has no run {one_line(rest, 40)!r}")
            chosen = [child]
        for child in chosen:
            self._children.cancel(child)
        await self._children.changed.until(lambda: not any(child.is_live for child in chosen))
        return "\n\n".join(f"{name_of(child.run)} is {child.run.status}." for child in chosen) or "No run is live."

    async def _runs(self) -> str:
        final = [child.run for child in self._children.all.values() if not child.is_live]
        runs = [*final[-_FINAL_RUNS_SHOWN:], *[await self._person.status(each.run.id) for each in self._children.live]]
        rows = [
            (run.id, run.agent, run.status, one_line(run.goal, 40), activity(run) * bool(run.activity)) for run in runs
        ]
        if not rows:
            return "This session has no runs. `/delegate` starts one."
        return fenced("\n".join(table([("RUN", "AGENT", "STATUS", "GOAL", "NOW"), *rows])))

    def _choose(self, text: str) -> tuple[Child, str]:
        """The run that the first word names, or else the only live one, and the rest of the text."""
        word = next(iter(text.split(maxsplit=1)), "")
        named = [child for run_id, child in self._children.all.items() if run_id.startswith(word)]
        if len(named) == 1 and len(word) >= _SHORTEST_ID:
            return named[0], text.removeprefix(word).lstrip()
        live = [child for child in self._children.live if child.is_direct]
        if len(live) != 1:
            raise InvalidInput(f"name one of {some([child.run.id for child in live])}" if live else "no run is live")
        return live[0], text
