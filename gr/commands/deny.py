from functools import partial

import click

from gr.commands.shared.approval_targets import resolve_approvals, targets_argument
from gr.commands.shared.batch import run_batch
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from protocol.client import Client
from protocol.messages.agents import MAX_REASON, Decide


@gr_command("deny", HelpSection.TALK, hosts="several_daemons")
@targets_argument
@click.option("--reason", default="", help="Give the agents this reason.")
@pass_invocation
def command(invocation: Invocation, targets: tuple[str, ...], reason: str) -> CommandOutput:
    """Refuse what agents are waiting to do.

    Name each session, or give the ids that `gr approvals` shows. A fan-out's name stands for its waiting
    sessions. If one fails the rest go on, and the exit code is 1.
    """
    if len(reason) > MAX_REASON:
        raise click.UsageError(f"a reason can have at most {MAX_REASON} characters")

    def deny(client: Client, target: str, name: str) -> CommandOutput:
        denied = client.request(Decide(target, allow=False, reason=reason))
        return CommandOutput(denied, f"Denied {denied.session_name} {denied.tool}: {denied.detail}")

    resolve = partial(resolve_approvals, allowing=False)
    return run_batch(invocation, targets, deny, resolve, json_key="approvals")
