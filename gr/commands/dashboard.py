import click

from gr.invocation import Invocation, pass_invocation
from protocol.errors import GraithError


@click.command("dashboard")
@pass_invocation
def command(invocation: Invocation) -> None:
    """Watch every session, live. Detaching from one comes back here."""
    invocation.require_terminal("the dashboard", "use `gr list`")
    connector = invocation.connector
    connector.connect().close()

    from gr.attach.loop import attach
    from gr.attach.terminal import Terminal
    from gr.tui.dashboard import pick_session

    session, problem = None, ""
    while session := pick_session(connector, session, problem):
        try:
            with Terminal() as terminal:
                attach(connector, connector.reconnect(timeout=2), terminal, session)
            problem = ""
        except GraithError as error:
            problem = str(error)
