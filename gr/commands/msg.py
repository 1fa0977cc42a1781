import time
from collections.abc import Callable
from typing import IO, Any

import click

from gr.client.connector import RetryingClient, host_of
from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import (
    CommandOutput,
    Invocation,
    global_options,
    pass_client,
    pass_invocation,
)
from gr.commands.shared.parameters import TEXT, TEXT_FILE, read_text, timeout_option
from gr.completion import candidates
from gr.tables.cell_text import display_width, pad_or_truncate
from protocol.client import Client
from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.messages.messaging import (
    MAX_BODY,
    Ack,
    ListTopics,
    Post,
    Publish,
    ReadPosts,
    Send,
    check_body_size,
)
from protocol.messages.sessions import Environment
from protocol.text import inert_line

_Command = Callable[..., Any]

_NOTIFIED = {"typed": " (notified)", "queued": " (queued)", "quiet": ""}

topic_option = click.option(
    "-t", "--topic", required=True, metavar="NAME", shell_complete=candidates.topics, help="The topic's name."
)


def writing_options(function: _Command) -> _Command:
    function = click.option(
        "--reply-to", metavar="TEXT", help="Say what the message answers, or where to reply."
    )(function)
    function = click.option("--thread", metavar="ID", help="Put the message in this thread.")(function)
    return click.option("-f", "--file", type=TEXT_FILE, help="Read the body from a file, or - for stdin.")(
        function
    )


def reading_options(function: _Command) -> _Command:
    for option in (
        click.option("--thread", metavar="ID", help="Print only this thread."),
        timeout_option,
        click.option("-F", "--follow", is_flag=True, help="Keep printing messages as they arrive."),
        click.option("-w", "--wait", is_flag=True, help="If nothing is unread, wait for a message."),
        click.option(
            "-a",
            "--all",
            "everything",
            is_flag=True,
            help="Also print the messages that you have acknowledged.",
        ),
    ):
        function = option(function)
    return function


@gr_group("msg", HelpSection.TALK)
@global_options
def command() -> None:
    """Send and read messages between sessions."""


@command.command()
@topic_option
@click.argument("body", type=TEXT, required=False)
@writing_options
@pass_invocation
def pub(
    invocation: Invocation,
    topic: str,
    body: str | None,
    file: IO[str] | None,
    thread: str | None,
    reply_to: str | None,
) -> CommandOutput:
    """Publish a message to a topic."""
    request = Publish(topic, _body(body, file), thread, reply_to)
    published = invocation.connector.connect().request(request)
    return CommandOutput(published, f"Published #{published.seq} to {topic}")


@command.command()
@click.argument(
    "arguments",
    type=TEXT,
    nargs=-1,
    metavar="[SESSION] BODY",
    shell_complete=candidates.first_word_only(candidates.recipients),
)
@click.option("--children", is_flag=True, help="Send to every session that this one started.")
@click.option("--parent", is_flag=True, help="Send to the session that started this one.")
@click.option("-q", "--quiet", is_flag=True, help="Do not notify the receiver.")
@writing_options
@pass_invocation
def send(
    invocation: Invocation,
    arguments: tuple[str, ...],
    children: bool,
    parent: bool,
    quiet: bool,
    file: IO[str] | None,
    thread: str | None,
    reply_to: str | None,
) -> CommandOutput:
    """Send a message to a session's inbox.

    The name `human` means the person. HOST:SESSION names a session on another machine.
    """
    session, *rest = (None, *arguments) if children or parent else arguments or (None,)
    if (session is not None) + children + parent != 1 or len(rest) > 1:
        raise click.UsageError("give one of SESSION, --children and --parent, then the body in quotes")
    request = Send(
        body=_body(rest[0] if rest else None, file),
        session=session,
        children=children,
        parent=parent,
        quiet=quiet,
        thread_id=thread,
        reply_to=reply_to,
        environment=Environment.current(),
    )
    try:
        sent = invocation.connector.connect().request(request)
    except GraithError as error:
        # A message sent through ssh arrives as the person's, so an agent's must not go that way.
        by_ssh = error.code == "no_host" and not (session_token() or invocation.host)
        if not (by_ssh and host_of(session) in invocation.connector.other_hosts):
            raise
        invocation.select_host(str(session))
        sent = invocation.connector.connect().request(request)
        sent.messages[0].session = f"{host_of(session)}:{sent.messages[0].session}"
    return CommandOutput(
        sent, f"Sent to {', '.join(each.session + _NOTIFIED[each.notified] for each in sent.messages)}"
    )


@command.command()
@topic_option
@click.option("--ack", is_flag=True, help="Acknowledge each message once it is printed.")
@reading_options
@pass_invocation
def sub(invocation: Invocation, topic: str, ack: bool, **options: Any) -> None:
    """Print a topic's unread messages."""
    _print_posts(invocation, topic, ack, **options)


@command.command()
@reading_options
@pass_invocation
def inbox(invocation: Invocation, **options: Any) -> None:
    """Print your own unread messages, and acknowledge them."""
    _print_posts(invocation, None, ack=True, **options)


@command.command()
@topic_option
@pass_client
def ack(client: Client, topic: str) -> CommandOutput:
    """Acknowledge everything in a topic."""
    return CommandOutput(client.request(Ack(topic)), f"Acknowledged {topic}")


@command.command()
@pass_client
def topics(client: Client) -> CommandOutput:
    """List the topics, with their total and unread messages."""
    listed = client.request(ListTopics())
    rows = [(f"inbox:{t.inbox_of}" if t.inbox_of else t.name, t.total, t.unread) for t in listed.topics]
    table = [("TOPIC", "TOTAL", "UNREAD"), *rows]
    size = max(display_width(name) for name, _, _ in table)
    text = "\n".join(
        f"{pad_or_truncate(name, size)}  {total:>5}  {unread:>6}" for name, total, unread in table
    )
    return CommandOutput(listed, text if rows else "No messages yet.")


def _body(text: str | None, file: IO[str] | None) -> str:
    if (text is None) == (file is None):
        raise click.UsageError("give either the body or --file")
    body = read_text(file, MAX_BODY) if file else str(text)
    check_body_size(len(body.encode(errors="replace")))
    return body


def _print_posts(
    invocation: Invocation,
    stream: str | None,
    ack: bool,
    everything: bool,
    wait: bool,
    follow: bool,
    timeout: float | None,
    thread: str | None,
) -> None:
    if timeout is not None and not (wait or follow):
        raise click.UsageError("--timeout needs --wait or --follow")
    daemon = RetryingClient(invocation.connector)
    deadline = None if timeout is None else time.monotonic() + timeout
    request = ReadPosts(stream=stream, acknowledged=everything, thread_id=thread, wait=wait or follow)
    while True:
        request.timeout = deadline and max(0, deadline - time.monotonic())
        page = daemon.request(request)
        if not page.posts:
            break
        for post in page.posts:
            invocation.print(CommandOutput(post, _format(post)))
        request.after, request.wait = page.posts[-1].seq, follow
        if ack:  # Acknowledge only after printing, so that a reader that dies loses nothing.
            daemon.request(Ack(stream, request.after, thread))
        if not (follow or page.more):
            return
    if not (invocation.json or request.after):
        click.echo("No messages." if everything else "No unread messages.", err=True)


def _format(post: Post) -> str:
    thread = f" [{post.thread_id}]" if post.thread_id else ""
    reply_to = f" (reply to {post.reply_to})" if post.reply_to else ""
    # The mark comes before all that a sender can choose, so that no name can pose as it.
    mark = " [person]" if post.is_the_person else ""
    sent_at = f"{post.created_at.astimezone():%b %d %H:%M}"
    head = f"#{post.seq}{mark} {sent_at} {post.sender_name}{thread}{reply_to}"
    # The body is indented so that it cannot pose as the next message.
    return f"{inert_line(head)}: " + post.body.rstrip("\n").replace("\n", "\n    ")
