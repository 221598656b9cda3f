"""`acp-broker acp` between acpx and the agent, beside acpx with nothing between."""

import json
import shlex

from benchmarks.case import AGENT_COMMAND, Case, Contender, acpx

CHUNKS = 200_000

_STREAM = "".join(f"word {index} " for index in range(CHUNKS)) + "Done."
_CONFIG = f"agents.minimal.command = {json.dumps(AGENT_COMMAND)}"


def _relayed(direct: Contender) -> Contender:
    # A lead's command comes only from a config file, and a contender has no other way to bring one.
    argv = ["acp-broker acp -a minimal --config relay.toml" if word == AGENT_COMMAND else word for word in direct.argv]
    script = f"printf %s {shlex.quote(_CONFIG)} > relay.toml && exec {shlex.join(argv)}"
    return direct._replace(argv=["sh", "-c", script])


_DIRECT = acpx(f"chunks={CHUNKS}", _STREAM)

CASES = [Case(f"{CHUNKS:,} chunks relayed to acpx", _relayed(_DIRECT), _DIRECT, time_target=1.3, memory_target=None)]
