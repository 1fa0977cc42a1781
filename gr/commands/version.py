from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from protocol import PROTOCOL_VERSION, __version__


@gr_command("version", HelpSection.GRAITH, hosts="run_there")
@pass_invocation
def command(invocation: Invocation) -> CommandOutput:
    """Print the version."""
    return CommandOutput({"version": __version__, "protocol": PROTOCOL_VERSION}, f"graith {__version__}")
