"""Recording a run from inside the broker, where it works under any launcher and knows all of the run's secrets."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import known_secrets
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.run import Run
from acp_broker.process.launch import Kept
from acp_broker.runs.order import Order
from acp_broker.testing.recording.recording import Recording
from acp_broker.testing.recording.relay import Ends, Relay


class Tap:
    """Of a run that starts several agents in turn, it keeps the last."""

    def __init__(self, path: Path, config: Config, order: Order, warn: Callable[[str], None]) -> None:
        agents = [choice.agent for choice in order.choices]
        if other := next((agent for agent in agents if agent.adapter.terminal), None):
            raise InvalidInput(f"record: {other.name} does not speak ACP, so there is nothing to record")
        self._path = path
        self._secrets = known_secrets(agents, config.mcp_servers.values())
        self._warn = warn
        self._relay: Relay | None = None
        choices = (choice._replace(agent=choice.agent._replace(tap=self._attach)) for choice in order.choices)
        self.order = order._replace(choices=tuple(choices))

    def save(self, run: Run) -> None:
        if self._relay is None:
            self._warn("No agent was started, so no cassette was written.")
            return
        # Only the keeper saw the exit code, and only the run's error has it.
        crash = re.match(r"The agent exited with code (\d+)", run.error.message if run.error else "")
        self._relay.finish(int(crash[1]) if crash else 1)

    def _attach(self, agent: Agent, kept: Kept, is_sandboxed: bool) -> None:
        if self._relay:
            self._relay.recording.close()
        agents_ends = Ends(*map(os.dup, (kept.stdin, kept.stdout, kept.stderr)))
        clients_ends = Ends(
            _swap_in(kept.stdin, *os.pipe()[::-1]), _swap_in(kept.stdout, *os.pipe()), _swap_in(kept.stderr, *os.pipe())
        )
        recording = Recording(self._path, agent.dialect_name, self._secrets, self._warn, is_sandboxed=is_sandboxed)
        # Saving waits for the end, or a cassette in the workspace would count as the agent's change.
        self._relay = Relay(recording, clients_ends, agents_ends, after_turn=lambda: None)


def _swap_in(number: int, brokers_end: int, relays_end: int) -> int:
    os.set_blocking(brokers_end, False)
    os.dup2(brokers_end, number, inheritable=False)
    os.close(brokers_end)
    return relays_end
