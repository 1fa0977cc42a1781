import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.tables.cell_text import join_names
from protocol.client import Client
from protocol.messages.sessions import Environment
from protocol.messages.work import Prune


@gr_command("prune", HelpSection.MANAGE)
@click.option("-n", "--dry-run", is_flag=True, help="Only list the sessions that would be deleted.")
@pass_client
def command(client: Client, dry_run: bool) -> CommandOutput:
    """Delete the sessions whose work is already merged.

    Work that reached the base through a squash counts too. `gr restore` undoes a delete.
    """
    pruned = client.request(Prune(Environment.current(), dry_run))
    verb = "Would delete" if dry_run else "Deleted"
    return CommandOutput(
        pruned, f"{verb} {join_names(pruned.sessions)}" if pruned.sessions else "No session is merged."
    )
