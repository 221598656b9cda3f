"""The command line. A command's module is imported only when it is the one that runs."""

import inspect
import io
import sys
from contextlib import suppress
from importlib import import_module

import click

from acp_broker.contract.errors import BrokerError, InvalidInput
from acp_broker.support.text import printable
from acp_broker.version import VERSION

_COMMANDS = {
    "run": ("run", "Delegate a goal to an agent and print its answer."),
    "resume": ("run", "Continue a run that has ended, in its own session and workspace."),
    "ps": ("reports", "List runs, newest first."),
    "status": ("reports", "Show one run."),
    "logs": ("reports", "Print what happened in a run."),
    "top": ("top", "Watch, steer and answer runs in a live tree."),
    "wait": ("control", "Wait until runs end or have a question."),
    "steer": ("control", "Add to a live run's goal."),
    "answer": ("control", "Answer a waiting run's question."),
    "extend": ("control", "Move a live run's deadline later."),
    "cancel": ("control", "Stop a run and its descendants."),
    "diff": ("worktrees", "Print a run's changes as a patch."),
    "apply": ("worktrees", "Merge a run's worktree into the checkout."),
    "undo": ("worktrees", "Take back a run's changes."),
    "prune": ("worktrees", "Delete old transcripts, and worktrees that hold no work."),
    "plan": ("plans", "Run or resume a graph of tasks."),
    "worker": ("plans", "Pick up plans that nobody serves."),
    "mcp": ("mcp", "Be an MCP server that offers the delegation tools."),
    "acp": ("editor", "Be an ACP agent for an editor: a lead agent that has the delegation tools."),
    "serve": ("servers", "Speak JSON-RPC on standard input and output."),
    "agents": ("agents", "List the agents that a task can name."),
    "install": ("agents", "Install an agent's adapter now, rather than on first use."),
    "doctor": ("agents", "Check that agents start, and say how to mend what is wrong."),
    "stub": ("stub", "Be a scripted ACP agent, for tests."),
    "record": ("record", "Sit between an ACP client and an agent, and write a cassette."),
    "demo": ("demo", "Show a fan-out on stub agents. Needs no login or network."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            from acp_broker.support.text import suggestion

            ctx.fail(f"No such command {cmd_name!r}, {suggestion(cmd_name, _COMMANDS)}")
        module, summary = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"{__package__}.{module}"), cmd_name)
        command.help = f"{summary}\n\n{inspect.cleandoc(command.help or '')}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION)
@click.option("--config", metavar="FILE", help="The config file. Commands take this option too.")
def _main(config: str | None) -> None:
    """Delegate goals to coding agents, with deadlines, steering and measured results."""


def run_command(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sorted(arguments[:2]) == ["--acp", "--stdio"]:
        # How hosts that expect Copilot's command line start an ACP agent.
        arguments = ["acp", *arguments[2:]]
    try:
        return int(_main.main(arguments, "acp-broker", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        if "unexpected extra argument" in error.message:
            print("Put quotes round a text of several words, and round a pattern with a * in it.", file=sys.stderr)
        return error.exit_code
    except BrokerError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    except click.Abort:
        return 130
    finally:
        with suppress(OSError):
            sys.stdout.flush()
