"""Every extension and slash command that is defined is also registered."""

import importlib
import inspect
import pkgutil
import sys

import pytest

from gr.agent import extensions
from gr.agent.extensions.catalog import ALWAYS, UNLESS_BARE
from gr.agent.frontends.repl import commands
from gr.agent.frontends.repl.commands.help import grouped_commands
from gr.agent.tools.extension import Extension

NEW_COMMAND = '''
from gr.agent.frontends.repl.commands import command

@command("greet")
async def greet(repl, text):
    """Say hello"""
'''


def defined_in(package):
    """Yield each class and function that a module of the package defines."""
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        members = vars(importlib.import_module(found.name)).values()
        yield from (each for each in members if getattr(each, "__module__", None) == found.name)


def test_every_extension_is_in_the_catalog():
    written = {x for x in defined_in(extensions) if isinstance(x, type) and issubclass(x, Extension)}
    bases = {base for each in written for base in each.__bases__}
    assert written - bases == {*ALWAYS, *UNLESS_BARE}, "list it in gr/agent/extensions/catalog.py"


def test_every_public_coroutine_of_a_command_module_is_a_command():
    written = {x for x in defined_in(commands) if inspect.iscoroutinefunction(x) and x.__name__[0] != "_"}
    assert written == {each.run for each in commands.all_commands().values()}, "give it @command"


def test_a_command_in_a_new_file_is_found_and_shown_in_the_help(tmp_path, monkeypatch, request):
    monkeypatch.setattr(commands, "COMMANDS", dict(commands.all_commands()))
    (tmp_path / "greet.py").write_text(NEW_COMMAND)
    monkeypatch.setattr(commands, "__path__", [*commands.__path__, str(tmp_path)])
    request.addfinalizer(lambda: sys.modules.pop(f"{commands.__name__}.greet", None))
    request.addfinalizer(commands.all_commands.cache_clear)
    commands.all_commands.cache_clear()
    assert commands.find("greet").summary == "Say hello"
    assert grouped_commands()["Other"] == [commands.find("greet")]


def test_a_command_needs_a_name_of_its_own_and_a_docstring():
    async def undocumented(repl, text):
        pass

    with pytest.raises(TypeError, match="/clear is defined twice"):
        commands.command("clear")(commands.find("exit").run)
    with pytest.raises(TypeError, match="/greet needs a docstring"):
        commands.command("greet")(undocumented)
