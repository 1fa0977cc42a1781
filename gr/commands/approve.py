from functools import partial

from gr.commands.shared.approval_targets import resolve_approvals, targets_argument
from gr.commands.shared.batch import run_batch
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from protocol.client import Client
from protocol.messages.agents import Decide


@gr_command("approve", HelpSection.TALK, hosts="several_daemons")
@targets_argument
@pass_invocation
def command(invocation: Invocation, targets: tuple[str, ...]) -> CommandOutput:
    """Allow, once, what agents are waiting to do.

    Name each session, or give the ids that `gr approvals` shows. A fan-out's name stands for its waiting
    sessions, but only if they all ask for the same thing. If one fails the rest go on, and the exit code is
    1.
    """
    resolve = partial(resolve_approvals, allowing=True)
    return run_batch(invocation, targets, _approve, resolve, json_key="approvals")


def _approve(client: Client, target: str, name: str) -> CommandOutput:
    allowed = client.request(Decide(target, allow=True))
    return CommandOutput(allowed, f"Allowed {allowed.session_name} {allowed.tool}: {allowed.detail}")
