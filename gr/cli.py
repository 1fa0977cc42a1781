"""The `gr` command itself: it finds the subcommands, runs one, and turns errors into exit codes."""

import _thread
import contextlib
import importlib
import io
import os
import sys
from itertools import takewhile

import click

from gr import commands
from gr.commands.shared.declaration import GrCommand, HelpfulGroup, HelpSection
from gr.commands.shared.invocation import Invocation, global_options
from gr.commands.shared.parameters import SessionType
from protocol import __version__
from protocol.errors import GraithError, from_os_error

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


def command_names() -> list[str]:
    """Return the name of every module in `gr/commands`, without importing any."""
    files = os.listdir(commands.__path__[0])
    return sorted(file[:-3] for file in files if file.endswith(".py") and file[0].isalpha())


def load_command(name: str) -> GrCommand:
    command = getattr(importlib.import_module(f"gr.commands.{name}"), "command", None)
    if not (isinstance(command, GrCommand) and command.name == name):
        raise TypeError(f'gr/commands/{name}.py must define `command` with @gr_command("{name}", ...)')
    return command


class LazyGroup(HelpfulGroup):
    """The group of all commands, which imports a command's module only when that command is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return command_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = ALIASES.get(cmd_name, cmd_name)
        return load_command(name) if name in command_names() else None

    def sections(self, context: click.Context) -> dict[str, list[click.Command]]:
        loaded = [load_command(name) for name in command_names()]
        return {
            section.value: [each for each in loaded if each.section is section] for section in HelpSection
        }


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Aliases: " + ", ".join(f"{alias} ({name})" for alias, name in ALIASES.items()),
)
@click.version_option(__version__, message="graith %(version)s")
@global_options
@click.pass_context
def gr(context: click.Context) -> None:
    """Run a fleet of AI coding agents, each in its own git worktree and terminal.

    Start with `gr new NAME`. With no command, gr attaches to a session.

    `gr COMMAND --help` explains a command.
    """
    if context.invoked_subcommand is None:
        context.invoke(load_command("attach"))


@gr.result_callback()
@click.pass_context
def _lend_environment(context: click.Context, result: object, /) -> object:
    """After a command succeeds, send its environment variables to any schedules that are waiting for theirs.

    `gr schedule` is left out, so that it can show that schedules are waiting, and remove them, without
    setting them off.
    """
    invocation: Invocation = context.obj
    connector = invocation.connector
    handshake = connector.handshake
    if handshake and handshake.wants_environment and context.invoked_subcommand != "schedule":
        from protocol.messages.schedules import LendEnvironment
        from protocol.messages.sessions import Environment

        with contextlib.suppress(GraithError, OSError):  # The command itself has succeeded.
            if client := connector.dial():
                with client:
                    client.request(LendEnvironment(Environment.current()))
    return result


def _takes_text(context: click.Context | None) -> bool:
    """Whether the command has an argument of free text, which could have been mistaken for an option."""
    parameters = context.command.params if context else []
    return any(
        isinstance(each, click.Argument) and not isinstance(each.type, SessionType) for each in parameters
    )


def run(args: list[str]) -> int:
    """Run `gr` with the arguments `args`, and return its exit code."""
    if sys.platform == "linux":
        # This is glibc's default. A thread that imports Textual overflows musl's 128 KiB.
        _thread.stack_size(8 << 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if "_GR_COMPLETE" in os.environ:
        importlib.import_module("gr.completion.shells")
    invocation = Invocation(args)
    # The flag is read before parsing, so that a usage error is printed as JSON too.
    invocation.json |= not {"--json", "--agent-mode"}.isdisjoint(takewhile(lambda arg: arg != "--", args))
    try:
        return int(gr.main(args, "gr", standalone_mode=False, obj=invocation) or 0)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and not error.possibilities and _takes_text(error.ctx):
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
        from gr.client.tokenless import sandbox_refusal

        return invocation.fail(sandbox_refusal(error, invocation.connector.paths) or from_os_error(error))
