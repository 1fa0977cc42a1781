"""The decorators that declare a command of `gr`: its section in the help, and how it uses other hosts."""

import inspect
from collections.abc import Callable
from enum import Enum
from typing import Any, Literal

import click


class HelpSection(Enum):
    """The headings of `gr --help` and of docs/commands.md, in order."""

    START = "Start agents"
    WATCH = "Watch sessions"
    TALK = "Talk to agents"
    MERGE = "Review and merge work"
    MANAGE = "Stop, restart and delete sessions"
    REPOSITORY = "Set up a repository"
    GRAITH = "Set up graith"


# What a command does when `--host` or a name such as `box:fix` points to another machine.
HostMode = Literal[
    "one_daemon",  # It runs here and talks to that host's daemon.
    "one_daemon_or_auto",  # The same, and with `--host auto` the command picks a host itself.
    "several_daemons",  # Its sessions may be on different hosts, and it connects to each itself.
    "run_there",  # It needs the host's files or programs, so the whole command runs there through ssh.
    "run_there_in_folder",  # The same, but only if the current folder has a counterpart there.
    "run_there_for_person",  # The same, but a session is refused, because ssh would make it the person.
]


# What tmux and docker call some of gr's commands. These are only suggested, and never run.
_FOREIGN_NAMES = {
    "kill": "stop",
    "kill-session": "stop",
    "list-sessions": "list",
    "new-session": "new",
    "ps": "list",
    "remove": "delete",
    "run": "new",
    "send-keys": "type",
}


class GrCommand(click.Command):
    """A command directly below `gr`."""

    def __init__(self, *args: Any, section: HelpSection, hosts: HostMode, **options: Any) -> None:
        super().__init__(*args, **options)
        self.section = section
        self.hosts = hosts


class HelpfulGroup(click.Group):
    """A group whose help shows whole summaries, and which suggests the nearest command for a typo."""

    def sections(self, context: click.Context) -> dict[str, list[click.Command]]:
        """Return the commands under each heading of the help."""
        return {"Commands": [self.commands[name] for name in self.list_commands(context)]}

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, self.list_commands(ctx)))
        for heading, commands in self.sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl([(f"{each.name:{widest}}", summary_of(each)) for each in commands])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.exceptions.NoSuchCommand as error:
            error.possibilities = _nearest(error.command_name.lower(), self.list_commands(ctx))  # type: ignore[misc]
            raise


class GrGroup(GrCommand, HelpfulGroup):
    """A command directly below `gr` that has subcommands."""


def gr_command(
    name: str, section: HelpSection, hosts: HostMode = "one_daemon"
) -> Callable[[Callable[..., Any]], GrCommand]:
    return click.command(name, GrCommand, section=section, hosts=hosts)


def gr_group(
    name: str, section: HelpSection, hosts: HostMode = "one_daemon", invoke_without_command: bool = False
) -> Callable[[Callable[..., Any]], GrGroup]:
    return click.group(
        name, GrGroup, section=section, hosts=hosts, invoke_without_command=invoke_without_command
    )


def summary_of(command: click.Command) -> str:
    """Return the first paragraph of a command's help, on one line."""
    return " ".join(inspect.cleandoc(command.help or "").partition("\n\n")[0].split())


def _nearest(typed: str, names: list[str]) -> list[str]:
    """Return the name that is most like `typed`, or nothing if none is close."""
    from difflib import get_close_matches

    if typed == "help":
        return ["--help"]
    if (meant := _FOREIGN_NAMES.get(typed, "")) in names:
        return [meant]
    # Swapped letters are the commonest typo, and difflib would often prefer another name.
    return [name for name in names if sorted(name) == sorted(typed)][:1] or get_close_matches(typed, names, 1)
