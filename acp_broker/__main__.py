"""The `acp-broker` command."""

import gc
import os
import sys

import acp_broker.support.origin  # noqa: F401


def main() -> None:
    if sys.platform == "win32":
        sys.exit("acp-broker runs on Linux and macOS. On Windows, use it inside WSL.")
    # Imports make many objects and no garbage. Commands switch collection on again when they start to work.
    gc.disable()
    from acp_broker.interfaces.cli.main import run_command

    # All is closed by now, and tearing down the interpreter would add a tenth to a short command.
    os._exit(run_command(sys.argv[1:]))


if __name__ == "__main__":
    main()
