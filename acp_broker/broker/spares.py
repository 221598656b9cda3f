"""Agent processes that were started ahead of the run that needs them."""

from acp_broker.agents.recipe import Started, start_agent
from acp_broker.runs.order import Choice


class Spares:
    def __init__(self) -> None:
        self._waiting: list[Started] = []

    def add(self, started: Started) -> None:
        self._waiting.append(started)

    def take_or_start(self, choice: Choice) -> Started:
        for spare in self._waiting:
            if spare.agent is choice.agent:
                if spare.needs == choice.needs:
                    self._waiting.remove(spare)
                    return spare
                # It was started for this very run, which has since been given another folder.
                spare.kept.stop()
        return start_agent(*choice)

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().kept.release()
