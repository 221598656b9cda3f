"""A stored task, ready to be run again."""

from collections.abc import Iterable
from contextlib import suppress

from acp_broker.agents.catalog import find_agent
from acp_broker.agents.environment import known_secrets
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.task import Task
from acp_broker.runs.record.redaction import Redactor


def redactor_now(config: Config, agent_names: Iterable[str | None]) -> Redactor:
    """For runs of another process, whose secrets are known only as far as this one has the same."""
    agents = []
    for name in agent_names:
        with suppress(InvalidInput):
            agents.append(find_agent(config, name))
    return Redactor(known_secrets(agents, config.mcp_servers.values()))


def recall(config: Config, stored: Task) -> Task:
    """Secrets were stored as marks. Those that this process knows are put back."""
    redactor = redactor_now(config, [stored.agent, *stored.fallback])
    return Task.model_validate_json(redactor.restore(stored.model_dump_json().encode()))
