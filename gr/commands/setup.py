from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import session_argument
from protocol.client import Client
from protocol.messages.sessions import Environment, RunSetup


@gr_command("setup", HelpSection.REPOSITORY)
@session_argument
@pass_client
def command(client: Client, session: str) -> CommandOutput:
    """Run the repository's `setup` command again in a session.

    If the setup is still running, this follows it.
    """
    ready = client.request(RunSetup(session, Environment.current()))
    return CommandOutput(ready, f"The setup of {ready.name} passed")
