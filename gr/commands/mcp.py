from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, pass_invocation


@gr_command("mcp", HelpSection.GRAITH)
@pass_invocation
def command(invocation: Invocation) -> None:
    """Serve graith's tools to an agent, over MCP on stdin and stdout."""
    from gr.mcp import serve

    serve(invocation.connector)
