"""The help of `gr`, and what every command has to declare."""

import click
import pytest
from click.testing import CliRunner

from gr import commands
from gr.cli import command_names, gr, load_command
from gr.commands.shared.declaration import HelpSection, summary_of
from gr.commands.shared.parameters import SessionType, TextType


def all_commands():
    for command in map(load_command, command_names()):
        yield command
        yield from getattr(command, "commands", {}).values()


def test_help_shows_every_command_in_a_section_with_its_whole_summary():
    text = CliRunner().invoke(gr, ["--help"], terminal_width=50).output
    sections = {block.partition(":")[0]: " ".join(block.split()) for block in text.split("\n\n")}
    assert [title for title in sections if title in {x.value for x in HelpSection}] == [
        x.value for x in HelpSection
    ]
    for command in map(load_command, command_names()):
        assert f"{command.name} {summary_of(command)}" in sections[command.section.value]


def test_every_summary_fits_on_one_line_of_the_help():
    assert [each.name for each in all_commands() if not 0 < len(summary_of(each)) <= 64] == []


@pytest.mark.parametrize(
    ("args", "ending"),
    [
        (["stpo"], "Did you mean 'stop'?"),
        (["aprove"], "Did you mean 'approve'?"),
        (["LIST"], "Did you mean 'list'?"),
        (["msg", "sned"], "Did you mean 'send'?"),
        (["daemon", "restrt"], "Did you mean 'restart'?"),
        (["help"], "Did you mean '--help'?"),
        (["msg", "help"], "Did you mean '--help'?"),
        (["kill"], "Did you mean 'stop'?"),
        (["msg", "kill"], "No such command 'kill'."),
        (["shared"], ""),
        (["__init__"], ""),
        (["xyzzy"], "No such command 'xyzzy'."),
    ],
)
def test_a_typo_gets_the_nearest_command_suggested(world, args, ending):
    ran = world.run(*args)
    assert ran.returncode == 2 and "No such command" in ran.stderr and ran.stderr.endswith(f"{ending}\n")


def test_only_a_command_that_takes_text_explains_the_double_dash(world):
    for args in ["type", "a", "-x"], ["status", "-x"], ["msg", "send", "a", "-x"]:
        assert "Put -- before text" in world.refused(*args)["message"]
    for args in ["stop", "--all"], ["trust", "--yes"]:
        assert "Put --" not in world.refused(*args)["message"]


def test_a_module_that_declares_no_section_fails_at_once(tmp_path, monkeypatch):
    (tmp_path / "plain.py").write_text("import click\ncommand = click.Command('plain')\n")
    monkeypatch.setattr(commands, "__path__", [str(tmp_path)])
    with pytest.raises(TypeError, match=r"plain\.py must define `command` with @gr_command"):
        gr.get_command(click.Context(gr), "plain")


def test_every_parameter_that_could_name_a_session_says_whether_it_does():
    undeclared = [
        f"{command.name} {each.name}"
        for command in all_commands()
        for each in command.params
        if isinstance(each.type, click.types.StringParamType)
        and not isinstance(each.type, SessionType | TextType)
        and (isinstance(each, click.Argument) or "session" in f"{each.opts}{each.metavar}{each.help}".lower())
    ]
    assert not undeclared, "give each a type from gr/commands/shared/parameters.py: SESSION, or else TEXT"
