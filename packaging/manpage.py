"""Prints the man page gr(1), generated from the commands of the graith that this Python has installed."""

import inspect
import os
import time
from collections.abc import Iterator

import click

from gr.cli import gr
from protocol import __version__

FILES = {
    "~/.config/graith/config.toml": "The config. XDG_CONFIG_HOME moves it.",
    "~/.local/share/graith": "Sessions, their worktrees, messages and logs. XDG_DATA_HOME moves it.",
}
EXIT_CODES = {"0": "Done.", "1": "Failed.", "2": "The command line was wrong.", "124": "Timed out."}


def roff(line: str) -> str:
    """Escape a line of text for roff."""
    line = line.replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga").replace("'", r"\(aq")
    return r"\&" + "".join(char if char.isascii() else rf"\[u{ord(char):04X}]" for char in line)


def paragraphs(text: str | None) -> Iterator[str]:
    """Yield the roff lines for one of click's help texts."""
    for number, paragraph in enumerate(inspect.cleandoc(text or "").split("\n\n")):
        if number:
            yield ".PP"
        lines = [roff(line) for line in paragraph.splitlines() if line.strip() != "\b"]
        yield from [".nf", *lines, ".fi"] if "\b" in paragraph else lines  # click does not wrap after \b.


def table(rows: dict[str, str]) -> Iterator[str]:
    for term, meaning in rows.items():
        yield from (".TP", rf"\fB{roff(term)}\fR", roff(meaning))


def options(context: click.Context) -> dict[str, str]:
    records = (each.get_help_record(context) for each in context.command.get_params(context))
    return dict(record for record in records if record and record[0].startswith("-"))


def commands(parent: click.Context, common: dict[str, str]) -> Iterator[str]:
    """Yield a section for each subcommand, at any depth, leaving out the options in `common`."""
    group = parent.command
    for name in group.list_commands(parent) if isinstance(group, click.Group) else ():
        assert isinstance(group, click.Group)
        if (command := group.get_command(parent, name)) and not command.hidden:
            context = click.Context(command, parent, name)
            yield f".SS {roff(' '.join([context.command_path, *command.collect_usage_pieces(context)]))}"
            yield from paragraphs("\n\n".join(filter(None, [command.help, command.epilog])))
            yield from table({flag: text for flag, text in options(context).items() if flag not in common})
            yield from commands(context, common)


def page() -> Iterator[str]:
    top = click.Context(gr, info_name="gr", **gr.context_settings)
    made = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    yield f'.TH GR 1 {time.strftime("%Y-%m-%d", made)} "graith {__version__}"'
    yield from (".SH NAME", r"gr, graith \- run a fleet of AI coding agents")
    yield from (".SH SYNOPSIS", ".B gr", roff(" ".join(gr.collect_usage_pieces(top))))
    yield from (".SH DESCRIPTION", *paragraphs(gr.help), ".PP", *paragraphs(gr.epilog))
    yield from (".SH OPTIONS", *table(options(top)))
    yield from (".SH COMMANDS", *commands(top, options(top)))
    yield from (".SH FILES", *table(FILES))
    yield from (".SH EXIT STATUS", *table(EXIT_CODES))


if __name__ == "__main__":
    print(*page(), sep="\n")
