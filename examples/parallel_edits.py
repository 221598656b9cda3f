"""Hand several edits of one repository to several agents, and come back to merged and verified work.

    python examples/parallel_edits.py --verify "pytest -q" "Add a --quiet flag" "Fix the typo in the README"

Meanwhile, from any terminal:

    acp-broker ps --label edits          # or: acp-broker top
    acp-broker steer ID "Call it --silent"
    acp-broker answer ID allow           # when one asks to run a command
"""

import argparse
import itertools
import sys

import anyio

from acp_broker import Broker, Task


async def main(goals: list[str], agents: list[str], verify: str) -> int:
    tasks = [
        Task(goal=goal, agent=agent, verify=verify, ask=True, label="edits")
        for goal, agent in zip(goals, itertools.cycle(agents))
    ]
    async with Broker() as broker:
        # Each works in a worktree of its own and is merged once `verify` passes with the others' work too.
        runs = await broker.delegate_many(tasks)
    for run in runs:
        print(f"{run.id} {run.agent} {run.status}: {run.error.message if run.error else run.summary}")
    return max(run.exit_code for run in runs)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("goals", nargs="+")
parser.add_argument("--agent", action="append", help="repeatable; by default claude and codex in turn")
parser.add_argument("--verify", required=True)
options = parser.parse_args()
sys.exit(anyio.run(main, options.goals, options.agent or ["claude", "codex"], options.verify))
