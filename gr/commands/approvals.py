import click

from gr.columns import ago
from gr.invocation import Output, pass_client
from protocol.client import Client
from protocol.messages.agents import Approval, ListApprovals
from protocol.text import inert_line


@click.command("approvals")
@click.option("--diff", is_flag=True, help="Also show what each edit would change.")
@pass_client
def command(client: Client, diff: bool) -> Output:
    """List what agents are waiting to be allowed, oldest first."""
    listed = client.request(ListApprovals())
    text = "\n".join(_format(approval, diff) for approval in listed.approvals)
    return Output(listed, text or "Nothing is waiting for an approval.")


def _format(approval: Approval, diff: bool) -> str:
    head = f"{approval.id}  {approval.session_name}  {approval.tool}  {ago(approval.requested_at)} ago"
    body = approval.detail + (f"\n{approval.change}" if diff and approval.change else "")
    # Indented, so that a command cannot pose as the next approval.
    return "\n    ".join([inert_line(head), *body.split("\n")])
