import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import TEXT, session_argument, timeout_option
from protocol.errors import GraithError
from protocol.messages.sessions import Environment
from protocol.messages.terminal import TypeText


@gr_command("type", HelpSection.TALK)
@session_argument
@click.argument("text", type=TEXT)
@click.option("--no-newline", is_flag=True, help="Do not press Enter after the text.")
@click.option("--force", is_flag=True, help="Type even into a dialog, or onto a draft.")
@click.option("-w", "--wait", is_flag=True, help="Return when the agent's turn has ended.")
@timeout_option
@pass_invocation
def command(
    invocation: Invocation,
    session: str,
    text: str,
    no_newline: bool,
    force: bool,
    wait: bool,
    timeout: float | None,
) -> CommandOutput:
    """Type into a session, and press Enter."""
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait")
    request = TypeText(session, text, not no_newline, force, Environment.current())
    if wait:
        from gr.client.wait import type_and_wait

        return CommandOutput(type_and_wait(invocation.connector, request, timeout), "")
    with invocation.connector.connect() as client:
        try:
            return CommandOutput(client.request(request), "")
        except GraithError as error:
            if error.code != "not_started":
                raise
    from gr.client.wait import wait_for_start

    wait_for_start(invocation.connector, session)
    with invocation.connector.connect() as client:
        return CommandOutput(client.request(request), "")
