import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.tables.cell_text import time_since
from protocol.messages.agents import Approval, ListApprovals
from protocol.text import inert_line


@gr_command("approvals", HelpSection.TALK)
@click.option("--diff", is_flag=True, help="Also show what each edit would change.")
@pass_invocation
def command(invocation: Invocation, diff: bool) -> CommandOutput:
    """List what agents are waiting for permission to do.

    The list covers every host, oldest first. Answer with `gr approve` or `gr deny`.
    """
    replies, hosts = invocation.ask_hosts(ListApprovals(), everywhere=True)
    approvals = sorted((each for reply in replies for each in reply.approvals), key=lambda x: x.requested_at)
    text = "\n".join(_format(approval, diff) for approval in approvals)
    return CommandOutput({"approvals": approvals} | hosts, text or "Nothing is waiting for an approval.")


def _format(approval: Approval, diff: bool) -> str:
    head = f"{approval.id}  {approval.session_name}  {approval.tool}  {time_since(approval.requested_at)} ago"
    body = approval.detail + (f"\n{approval.change}" if diff and approval.change else "")
    # The body is indented so that a command cannot pose as the next approval.
    return "\n    ".join([inert_line(head), *body.split("\n")])
