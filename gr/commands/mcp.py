import click

from gr.commands.shared.invocation import Invocation, pass_invocation


@click.command("mcp")
@pass_invocation
def command(invocation: Invocation) -> None:
    """Serve graith's tools to an agent, over MCP on stdin and stdout."""
    from gr.mcp import serve

    serve(invocation.connector)
