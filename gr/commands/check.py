import contextlib
import os

import click

from gr.client.connector import RetryingClient
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import session_argument
from gr.tables.merge_results import with_details
from protocol.messages.sessions import Environment
from protocol.messages.work import CheckSession


@gr_command("check", HelpSection.MERGE)
@session_argument
@pass_invocation
def command(invocation: Invocation, session: str) -> None:
    """Run the repository's check on a session's work, without merging.

    The check runs on the work combined with its base, including uncommitted work. The exit code is 1 for a
    conflict or a failure.
    """
    with contextlib.closing(RetryingClient(invocation.connector)) as daemon:
        checked = daemon.request(CheckSession(session, Environment.current()))
    verdict = checked.message or f"passes the check, together with {checked.base}"
    output = "" if os.isatty(1) else checked.output  # A terminal has just shown it as progress.
    invocation.print(
        CommandOutput(checked, with_details(f"{checked.session}: {verdict}", output, checked.log))
    )
    click.get_current_context().exit(checked.status != "passed")
