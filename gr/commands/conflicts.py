import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from protocol.client import Client
from protocol.messages.work import FileOverlap, FindConflicts
from protocol.text import inert_line


@gr_command("conflicts", HelpSection.MERGE)
@click.option("--tell-agents", is_flag=True, help="Tell the agents about each conflict that is new to them.")
@pass_client
def command(client: Client, tell_agents: bool) -> CommandOutput:
    """Show which sessions would conflict if they were merged.

    Sessions are compared with each other and with their base, including uncommitted work.
    """
    found = client.request(FindConflicts(tell_agents))
    lines = [line for each in found.conflicts for line in _lines(each, "conflict in")] or ["No conflicts."]
    lines += [line for each in found.overlaps for line in _lines(each, "both change, and merge cleanly")]
    return CommandOutput(found, "\n".join(lines))


def _lines(collision: FileOverlap, verb: str) -> list[str]:
    first, other = [*collision.sessions, "its base"][:2]
    return [f"{first} and {other} {verb}:", *(f"  {inert_line(name)}" for name in collision.files)]
