"""Messages between sessions. A stream is a topic, or an inbox named `inbox:<id>`."""

from datetime import datetime
from typing import Annotated

import msgspec

from protocol.errors import GraithError
from protocol.messages import Done, Message, Request
from protocol.messages.fields import SessionRef, Verbatim
from protocol.messages.sessions import Environment, Seconds

MAX_BODY = 1 << 20
HUMAN = "human"

Seq = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


def check_body_size(size: int) -> None:
    if size > MAX_BODY:
        raise GraithError("too_large", "the body is over the limit of 1 MiB", "send a file's path instead")


class Post(Message):
    """A message that is stored in a topic or an inbox."""

    id: Verbatim
    seq: int
    stream: Verbatim
    body: Verbatim
    sender_id: Verbatim
    sender_name: Verbatim
    thread_id: Verbatim | None
    reply_to: Verbatim | None
    created_at: datetime
    is_the_person: bool = False  # This follows from `sender_id`, which no session can choose.

    def __post_init__(self) -> None:
        self.is_the_person = self.sender_id == HUMAN


class Published(Message):
    id: Verbatim
    seq: int
    stream: Verbatim


class Publish(Request[Published]):
    stream: Verbatim
    body: Verbatim
    thread_id: Verbatim | None = None
    reply_to: Verbatim | None = None


class Delivery(msgspec.Struct):
    id: Verbatim
    session: Verbatim
    notified: Verbatim  # "typed", "queued" or "quiet"


class Sent(Message):
    messages: list[Delivery]


class Send(Request[Sent], kw_only=True):
    """Send a message to the inbox of `session`, of the caller's descendants, or of its parent."""

    body: Verbatim
    session: SessionRef | None = None
    children: bool = False
    parent: bool = False
    quiet: bool = False
    thread_id: Verbatim | None = None
    reply_to: Verbatim | None = None
    # Used to resume a sleeping receiver whose own environment has been lost.
    environment: Environment | None = None


class Posts(Message):
    posts: list[Post]
    more: bool  # Whether the stream holds more posts than fitted in this reply.


class ReadPosts(Request[Posts], kw_only=True):
    """Get the unread messages of a topic or an inbox. They stay unread until an `Ack`.

    `after` limits them to those after that sequence number. With `wait`, the daemon does not reply until
    there is a message, and the request fails if `timeout` passes first.
    """

    stream: Verbatim | None = None  # None means the caller's inbox.
    after: Seq | None = None
    thread_id: Verbatim | None = None
    acknowledged: bool = False  # Also return posts that the caller has acknowledged.
    wait: bool = False
    timeout: Seconds | None = None


class AwaitMail(Request[Done]):
    """Wait until the calling session's agent should be told that it has messages.

    An agent that uses this request needs no notification typed into its terminal.
    """


class Ack(Request[Done]):
    """Mark the messages of a topic or an inbox as read by the caller, up to the sequence number `seq`."""

    stream: Verbatim | None = None
    seq: Seq | None = None  # None means every post so far.
    thread_id: Verbatim | None = None


class Topic(msgspec.Struct):
    name: Verbatim
    total: int
    unread: int
    inbox_of: Verbatim | None = None


class Topics(Message):
    topics: list[Topic]


class ListTopics(Request[Topics]):
    pass
