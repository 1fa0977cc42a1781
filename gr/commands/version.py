import click

from gr.commands.shared.invocation import Invocation, Output, pass_invocation
from protocol import PROTOCOL_VERSION, __version__


@click.command("version")
@pass_invocation
def command(invocation: Invocation) -> Output:
    """Print the version."""
    return Output({"version": __version__, "protocol": PROTOCOL_VERSION}, f"graith {__version__}")
