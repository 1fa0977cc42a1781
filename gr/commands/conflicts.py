import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Output, pass_client
from protocol.client import Client
from protocol.messages.work import Collision, FindConflicts
from protocol.text import inert_line


@gr_command("conflicts", HelpSection.MERGE)
@click.option("--tell-agents", is_flag=True, help="Message the agents of each conflict that is news to them.")
@pass_client
def command(client: Client, tell_agents: bool) -> Output:
    """Show which sessions would conflict, with each other or their base. Uncommitted work counts."""
    found = client.request(FindConflicts(tell_agents))
    lines = [line for each in found.conflicts for line in _lines(each, "conflict in")] or ["No conflicts."]
    lines += [line for each in found.overlaps for line in _lines(each, "both change, and merge cleanly")]
    return Output(found, "\n".join(lines))


def _lines(collision: Collision, verb: str) -> list[str]:
    first, other = [*collision.sessions, "its base"][:2]
    return [f"{first} and {other} {verb}:", *(f"  {inert_line(name)}" for name in collision.files)]
