import click

from gr.attach.loop import attach
from gr.attach.terminal import Terminal
from gr.invocation import Invocation, pass_invocation
from protocol.errors import GraithError
from protocol.messages.sessions import ListSessions


@click.command("attach")
@click.argument("session", required=False)
@pass_invocation
def command(invocation: Invocation, session: str | None) -> None:
    """Attach to a session. With no name: the only one, or the one you pick."""
    invocation.require_terminal("attaching", "use `gr list`, `gr logs` and `gr type`")
    client = invocation.connector.connect()
    if session is None:
        sessions = client.request(ListSessions()).sessions
        if not sessions:
            raise GraithError("not_found", "there are no sessions yet", "start one with `gr new NAME`")
        session = sessions[0].id
        if len(sessions) > 1:
            from gr.tui.dashboard import pick_session

            client.close()
            if not (session := pick_session(invocation.connector)):
                return
            client = invocation.connector.reconnect()
    with Terminal() as terminal:
        farewell = attach(invocation.connector, client, terminal, session)
    click.echo(farewell)
