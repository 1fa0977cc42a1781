import click

from gr.client.connector import Connector
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION
from protocol.messages.sessions import ListSessions


@gr_command("attach", HelpSection.WATCH)
@click.argument("session", required=False, type=SESSION)
@pass_invocation
def command(invocation: Invocation, session: str | None) -> None:
    """Attach your terminal to a session.

    With no name it attaches to the only session, lets you pick one if there are several, or offers to start
    one.
    """
    from gr.attach.loop import attach
    from gr.terminal.terminal import UserTerminal

    invocation.require_terminal("attaching", "use `gr list`, `gr logs` and `gr type`")
    client, typed_ahead = invocation.connector.connect(), b""
    alone = session is None and not invocation.connector.other_hosts
    if alone and len(sessions := client.request(ListSessions(fresh=False)).sessions) == 1:
        session = sessions[0].id
    if session is None:
        client.close()
        session, typed_ahead = _choose(invocation.connector)
        if not session:
            return
        invocation.connector = invocation.connector.for_session(session)
        client = invocation.connector.reconnect()
    with UserTerminal() as terminal:
        terminal.typed_ahead = typed_ahead
        farewell = attach(invocation.connector, client, terminal, session)
    click.echo(farewell)


def _choose(connector: Connector) -> tuple[str | None, bytes]:
    """Let the person pick or create a session. Return its id, and the keys typed after the choice."""
    from gr.tui import session_dialogs
    from gr.tui.app import ScreenApp
    from gr.tui.fleet_model import FleetModel
    from gr.tui.picker import Picker

    model = FleetModel(connector)
    app = ScreenApp(
        Picker(model) if model.sessions or connector.other_hosts else session_dialogs.create(model, None)
    )
    outcome = app.run_on_terminal()
    if not (outcome or model.sessions or connector.other_hosts):
        click.echo("No sessions. Start one with `gr new NAME`.")
    return (outcome.attach or outcome.created) if outcome else None, app.keyboard.left_over
