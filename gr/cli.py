"""The top command. A subcommand's module is imported only when it runs."""

import _thread
import contextlib
import importlib
import io
import os
import sys
from itertools import takewhile

import click

from gr.commands.shared.invocation import Invocation, global_options
from protocol import __version__
from protocol.errors import GraithError, from_os_error

COMMANDS = (
    *("new", "list", "attach", "dashboard", "info", "logs", "type", "status", "shell", "msg", "agent"),
    *("approvals", "approve", "deny", "wait", "interrupt", "events", "cost", "mcp", "sandbox"),
    *("fork", "stop", "restart", "rename", "delete", "restore", "purge"),
    *("fetch", "diff", "conflicts", "check", "sync", "merge", "queue", "pr", "prune", "compare"),
    *("init", "trust", "setup", "schedule"),
    *("daemon", "config", "doctor", "completion", "version"),
)
ALIASES = {
    "ls": "list",
    "a": "attach",
    "rm": "delete",
    "l": "logs",
    "t": "type",
    "m": "msg",
    "d": "daemon",
    "doc": "doctor",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = ALIASES.get(cmd_name, cmd_name)
        if name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gr.commands.{name}").command
        return command


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Aliases: " + ", ".join(f"{alias} ({name})" for alias, name in ALIASES.items()),
)
@click.version_option(__version__, message="graith %(version)s")
@global_options
@click.pass_context
def gr(context: click.Context) -> None:
    """Run a fleet of AI coding agents, each in its own git worktree and terminal.

    With no command, gr attaches.
    """
    if context.invoked_subcommand is None:
        context.invoke(importlib.import_module("gr.commands.attach").command)


@gr.result_callback()
@click.pass_context
def _lend_environment(context: click.Context, result: object, /) -> object:
    """To schedules that lost theirs. Not from `gr schedule`, which shows that they wait, and removes them."""
    connector = context.obj.connector
    if connector.hello and connector.hello.wants_environment and context.invoked_subcommand != "schedule":
        from protocol.messages.schedules import LendEnvironment
        from protocol.messages.sessions import Environment

        with contextlib.suppress(GraithError, OSError):  # The command itself has succeeded.
            if client := connector.dial():
                with client:
                    client.request(LendEnvironment(Environment.current()))
    return result


def run(args: list[str]) -> int:
    if sys.platform == "linux":
        _thread.stack_size(8 << 20)  # As glibc's. A thread that imports Textual overflows musl's 128 KiB.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if "_GR_COMPLETE" in os.environ:
        importlib.import_module("gr.completion.shells")
    invocation = Invocation(args)
    # Known before parsing, so that a usage error comes in the form that was asked for.
    invocation.json |= not {"--json", "--agent-mode"}.isdisjoint(takewhile(lambda arg: arg != "--", args))
    try:
        return int(gr.main(args, "gr", standalone_mode=False, obj=invocation) or 0)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and not error.possibilities:
            error = click.UsageError(
                f"{error.message} Put -- before text that begins with a dash.", error.ctx
            )
        if not invocation.json:
            error.show()
            return error.exit_code
        return invocation.fail(GraithError("usage", error.format_message(), "see --help"))
    except (click.Abort, KeyboardInterrupt):
        return 130
    except GraithError as error:
        return invocation.fail(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return invocation.fail(from_os_error(error))
