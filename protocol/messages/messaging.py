"""Messages between sessions. A stream is a topic, or an inbox named `inbox:<id>`."""

from datetime import datetime
from typing import Annotated

import msgspec

from protocol.errors import GraithError
from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Environment, Seconds

MAX_BODY = 1 << 20
HUMAN = "human"

Seq = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


def check_body_size(size: int) -> None:
    if size > MAX_BODY:
        raise GraithError("too_large", "the body is over the limit of 1 MiB", "send a file's path instead")


class Post(Message):
    id: str
    seq: int
    stream: str
    body: str
    sender_id: str
    sender_name: str
    thread_id: str | None
    reply_to: str | None
    created_at: datetime


class Published(Message):
    id: str
    seq: int
    stream: str


class Publish(Request[Published]):
    stream: str
    body: str
    thread_id: str | None = None
    reply_to: str | None = None


class Delivery(msgspec.Struct):
    id: str
    session: str
    notified: str  # "typed", "queued" or "quiet"


class Sent(Message):
    messages: list[Delivery]


class Send(Request[Sent], kw_only=True):
    """To `session`, or to the caller's descendants or parent."""

    body: str
    session: str | None = None
    children: bool = False
    parent: bool = False
    quiet: bool = False
    thread_id: str | None = None
    reply_to: str | None = None
    environment: Environment | None = None  # To resume a receiver that is asleep, if its own is lost.


class Posts(Message):
    posts: list[Post]
    more: bool  # The stream holds more than fitted.


class ReadPosts(Request[Posts], kw_only=True):
    """The unread posts, or those of them after `after`. With `wait`, the reply is held until there is one."""

    stream: str | None = None  # None is the caller's inbox.
    after: Seq | None = None
    thread_id: str | None = None
    acknowledged: bool = False  # Include those that the caller has acknowledged.
    wait: bool = False
    timeout: Seconds | None = None


class AwaitMail(Request[Done]):
    """Held until the calling session's agent is to be told of its messages, for one that needs no keys."""


class Ack(Request[Done]):
    stream: str | None = None
    seq: Seq | None = None  # None is everything so far.
    thread_id: str | None = None


class Topic(msgspec.Struct):
    name: str
    total: int
    unread: int
    inbox_of: str | None = None


class Topics(Message):
    topics: list[Topic]


class ListTopics(Request[Topics]):
    pass
