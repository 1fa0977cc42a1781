"""Writes the manual's references from the code: `python -m tests.manual`."""

import inspect
import re
from pathlib import Path

import click

from gr.cli import ALIASES, gr
from protocol.config.reference import sections
from protocol.error_codes import error_meanings
from protocol.errors import EXIT_CODES

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- `python -m tests.manual` writes from here -->", "<!-- to here -->"


def commands(command=gr, parent=None, name="gr"):
    """Yield the Markdown blocks that describe a command and its subcommands."""
    context = click.Context(command, parent, name, **command.context_settings)
    if parent:
        aliases = [f"`{alias}`" for alias, full in ALIASES.items() if full == name and not parent.parent]
        arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        help = re.sub(r"\x08\n(.*?)(?=\n\n|\Z)", r"```\n\1\n```", inspect.cleandoc(command.help), flags=re.S)
        yield f"#{'#' * len(context.command_path.split())} {context.command_path}"
        usage = f"`{' '.join([context.command_path, *arguments])}`. " if arguments else ""
        yield usage + help + "".join(f" Alias: {alias}." for alias in aliases)
        options = (each for each in command.params if isinstance(each, click.Option) and each.expose_value)
        records = filter(None, (option.get_help_record(context) for option in options))
        if rows := [
            (f"`{flags}`", re.sub(r"  \[.*(x[<>]|<=x).*\]$", "", meaning)) for flags, meaning in records
        ]:
            yield _table(("Flag", "Meaning"), rows)
    if not isinstance(command, click.Group):
        return
    sections = command.sections(context)
    if not parent:
        links = [(title, ", ".join(map(_link, members))) for title, members in sections.items()]
        yield _table(("To", "Use"), links)
    for title, members in sections.items():
        if not parent:
            yield f"## {title}"
        for each in members:
            yield from commands(each, context, each.name)


def _link(command):
    return f"[`{command.name}`](#gr-{command.name})"


def error_codes():
    """Yield the Markdown blocks that list the error codes."""
    exits = " and ".join(f"{status} for `{code}`" for code, status in EXIT_CODES.items())
    yield "## Error codes"
    yield (
        'With `--json`, an error is printed as `{"error": {"code", "message", "hint"}}`. '
        f"The exit code is {exits}, and 1 for the rest."
    )
    yield _table(("Code", "Meaning"), [(f"`{code}`", meaning) for code, meaning in error_meanings().items()])


def config():
    """Yield the Markdown blocks that describe the config's tables and keys."""
    for table, keys in sections():
        yield f"### `[{table}]`" if table else "### At the top"
        rows = [
            (
                f"`{key.name}`",
                key.default and f"`{key.default}`",
                key.meaning
                + (f". One of {', '.join(f'`{each}`' for each in key.choices)}" if key.choices else ""),
            )
            for key in keys
        ]
        yield _table(("Key", "Default", "Meaning"), rows)


def _table(head, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def pages():
    """Yield the path of each generated page, and the text that it should have."""
    for name, blocks in ("commands.md", [*commands(), *error_codes()]), ("configuration.md", config()):
        before, _, rest = (DOCS / name).read_text().partition(START)
        yield DOCS / name, "\n\n".join([before + START, *blocks, END + rest.partition(END)[2]])


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
