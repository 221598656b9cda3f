import sys

from . import main

match sys.argv[1:]:
    case []:
        sys.exit(main(None))
    case [scenario] if not scenario.startswith("-"):
        sys.exit(main(scenario))
    case _:
        print("usage: python -m acp_broker.testing.stub [SCENARIO]", file=sys.stderr)
        sys.exit(2)
