"""A stored task, ready to be run again."""

from contextlib import suppress

from acp_broker.agents.catalog import find_agent
from acp_broker.agents.environment import known_secrets
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.task import Task
from acp_broker.runs.record.redaction import Redactor


def redactor_now(config: Config, task: Task) -> Redactor:
    """For a run of another process, whose secrets are known only as far as this one has the same."""
    agents = []
    with suppress(InvalidInput):
        agents.append(find_agent(config, task.agent))
    return Redactor(known_secrets(agents, config.mcp_servers.values()))


def recall(config: Config, stored: Task) -> Task:
    """Secrets were stored as marks. Those that this process knows are put back."""
    return Task.model_validate_json(redactor_now(config, stored).restore(stored.model_dump_json().encode()))
