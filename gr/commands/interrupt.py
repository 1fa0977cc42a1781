from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import session_argument
from protocol.client import Client
from protocol.messages.agents import Interrupt


@gr_command("interrupt", HelpSection.TALK)
@session_argument
@pass_client
def command(client: Client, session: str) -> CommandOutput:
    """End an agent's turn, and leave it at its prompt."""
    interrupted = client.request(Interrupt(session))
    return CommandOutput(interrupted, f"{interrupted.name} is {interrupted.state}")
