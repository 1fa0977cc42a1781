import click

from gr.client.fan_outs import expand_fan_outs, list_sessions
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION_OR_FAN_OUT
from protocol.errors import Disconnected
from protocol.messages.agents import Event, WatchEvents
from protocol.messages.sessions import GetSession
from protocol.text import inert_line


@gr_command("events", HelpSection.WATCH)
@click.argument("sessions", nargs=-1, type=SESSION_OR_FAN_OUT)
@click.option(
    "-n", "--recent", type=click.IntRange(0, 200), default=0, help="Begin with this many past events."
)
@pass_invocation
def command(invocation: Invocation, sessions: tuple[str, ...], recent: int) -> None:
    """Print events from sessions as they happen.

    With no names it follows every session. A fan-out's name stands for its sessions.
    """
    client = invocation.connector.connect()
    names = expand_fan_outs(list_sessions(client), sessions) if sessions else []
    chosen = {client.request(GetSession(name)).id for name in names}
    latest, old = invocation.connector.greeted_at, 0.0
    while True:
        try:
            for event in client.stream(WatchEvents(recent)):
                if not isinstance(event, Event) or event.at.timestamp() <= old:
                    continue
                latest = event.at.timestamp()
                if not chosen or event.session_id in chosen:
                    invocation.print(
                        CommandOutput(event, f"{event.at.astimezone():%X}  {inert_line(event.text)}")
                    )
        except Disconnected:
            client.close()
            # Ask for the events that were missed. After a lost link to another host the daemon may be the
            # same one, so events that were already seen are skipped.
            client, recent, old = invocation.connector.reconnect(), 200, latest
