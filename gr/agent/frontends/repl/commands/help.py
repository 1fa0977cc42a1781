"""The /help command, whose overview fits on a screen of 80 by 24 together with the prompt."""

from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import SlashCommand, all_commands, command, find
from gr.agent.frontends.repl.state import ReplState

_GROUPS = {
    "Work": "plan goal fleet tasks",
    "Conversation": "clear resume compact rewind search memory export copy exit",
    "Model": "model provider effort context cost budget",
    "Workspace": "permissions sandbox add-dir diff init",
    "Additions": "skills agents mcp lsp",
    "Settings": "status config style theme",
}
_KEYS = {
    "Enter": "Send. During a turn, it is read before the next step",
    "Alt+Enter": "A new line; so are Ctrl+J, and \\ then Enter",
    "Esc": "Interrupt",
    "Shift+Tab": "The next permission mode",
    "Tab, Up": "Complete; go back in the history, which Ctrl+R searches",
    "Ctrl+G": "Write the prompt in your editor",
    "@PATH": "Attach a file or an image",
    "!COMMAND": "Run it yourself; the model sees the output",
}
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"  # This keeps a row from wrapping within a command's usage.


def grouped_commands() -> dict[str, list[SlashCommand]]:
    """Return the slash commands by their heading in /help. One that `_GROUPS` lacks goes under "Other"."""
    remaining = {name: each for name, each in all_commands().items() if name != "help"}
    groups = {title: [*map(remaining.pop, names.split())] for title, names in _GROUPS.items()}
    if remaining:
        groups["Other"] = [*remaining.values()]
    return groups


@command("help", "[NAME]", immediate=True, completions=lambda _: ["all", *all_commands()])
async def show_help(repl: ReplState, text: str) -> None:
    """List the commands and keys, or say what one does"""
    view, name, custom = repl.view, text.removeprefix("/"), repl.factory.customizations.slash_commands
    groups = grouped_commands()
    if name == "all":
        view.table((each.usage, each.summary) for group in groups.values() for each in group)
    elif name in custom and name not in all_commands():
        view.say(f"/{name} {custom[name].text('argument-hint')}")
        view.markdown(custom[name].description)
    elif name:
        found = find(name, custom)
        view.table([(found.usage, found.summary)])
    else:
        usages = {
            title: "  ".join(each.usage.replace(" ", _NO_BREAK_SPACE) for each in group)
            for title, group in groups.items()
        }
        view.table([*usages.items(), ("", " "), *_KEYS.items()])
        view.say("/help NAME says what a command does, and /help all what each does.", DIM)
