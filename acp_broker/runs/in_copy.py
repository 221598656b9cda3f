"""What changes for an agent, and for its checks, when it works in a copy of a checkout."""

import os
from collections.abc import Sequence
from pathlib import Path

from acp_broker.runs.order import Choice
from acp_broker.runs.workspace.own_git import object_folders
from acp_broker.runs.workspace.variables import GITS_PLACES, variables_for


def working_in(copy: Path, choice: Choice, origins: Sequence[Path]) -> Choice:
    """`origins` are the checkout that it is a copy of, then that one's own. A child may be in the copy already."""
    agent, needs = choice
    if needs.root != copy:
        workspace = copy / needs.workspace.relative_to(needs.root)
        needs = needs._replace(workspace=workspace, root=copy, original=needs.workspace)
    if not origins:
        return Choice(agent, needs)
    # Not read from the copy, where an agent may have written anything.
    borrowed = (*(each / ".git/objects" for each in origins[:-1]), *object_folders(origins[-1]))
    env = {**agent.profile.env, **variables_for(copy, origins, {**os.environ, **agent.profile.env})}
    agent = agent._replace(profile=agent.profile.model_copy(update={"env": env}), unset=GITS_PLACES)
    return Choice(agent, needs._replace(origins=tuple(origins), borrowed_objects=borrowed))
