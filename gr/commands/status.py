import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import TEXT
from gr.completion import candidates
from protocol.durations import parse_duration
from protocol.messages.sessions import GetSession, ListSessions, SetSummary
from protocol.paths import current_directory


@gr_command("status", HelpSection.TALK)
@click.argument(
    "arguments",
    type=TEXT,
    nargs=-1,
    metavar="[SESSION] TEXT",
    shell_complete=candidates.first_word_only(candidates.sessions),
)
@click.option(
    "--ttl",
    type=parse_duration,
    metavar="DURATION",
    help="Keep the summary fresh for this long, such as 30m.",
)
@click.option("--clear", is_flag=True, help="Remove the summary.")
@pass_invocation
def command(
    invocation: Invocation, arguments: tuple[str, ...], ttl: float | None, clear: bool
) -> CommandOutput:
    """Set the summary that says what a session is doing.

    Inside a session, the name can be left out.
    """
    named, text = (arguments, None) if clear or not arguments else (arguments[:-1], arguments[-1])
    if len(named) > 1 or not (clear or text):
        raise click.UsageError("give the text as one quoted argument, or --clear with no text")
    invocation.select_host(*named)
    with invocation.connector.connect() as client:
        own = invocation.connector.handshake and invocation.connector.handshake.session_id
        if not (named or own) and text in {
            s.name for s in client.request(ListSessions(fresh=False)).sessions
        }:
            raise click.UsageError(f"{text} is a session: give its summary after it")
        target = named[0] if named else own or client.request(GetSession(cwd=current_directory())).id
        session = client.request(SetSummary(target, text, ttl))
    return CommandOutput(
        session, f"{session.name}: {text}" if text else f"Cleared the summary of {session.name}"
    )
