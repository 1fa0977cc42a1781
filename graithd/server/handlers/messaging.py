"""Handles the requests of `gr msg`."""

import asyncio

from graithd.flows.messages import announce
from graithd.flows.messages import send as mail
from graithd.messaging.store import MessageQuery
from graithd.server.authority import ANYONE, SESSIONS
from graithd.server.routing import Call, handles
from protocol.errors import GraithError
from protocol.messages import Done, Notice
from protocol.messages.messaging import (
    Ack,
    AwaitMail,
    ListTopics,
    Posts,
    Publish,
    Published,
    ReadPosts,
    Send,
    Sent,
    Topics,
)


def _is_sandboxed(call: Call) -> bool:
    return call.peer.piped or bool(call.caller and call.fleet.registry.records[call.caller].sandbox)


@handles(Publish, ANYONE, through_pipes=True)
async def publish(call: Call, request: Publish) -> Published:
    is_sandboxed = _is_sandboxed(call)
    if is_sandboxed and call.fleet.nats.outbox:
        call.peer.send(Notice("what is published from a sandbox stays on this machine"))
    return await mail.publish(call.fleet, call.subscriber, request, is_sandboxed)


@handles(Send, ANYONE, through_pipes=True)
async def send(call: Call, request: Send) -> Sent:
    outbox = call.fleet.nats.outbox
    host, colon, session = (request.session or "").partition(":")
    if colon and not (outbox and host == outbox.host):
        if _is_sandboxed(call):
            hint = "ask to run the command outside it" if call.peer.piped else "tell `human` instead"
            raise GraithError("forbidden", "no message leaves this machine from a sandbox", hint)
        delivery = await mail.send_to_host(call.fleet, call.subscriber, request)
        if outbox and outbox.problem:
            call.peer.send(Notice(f"the message waits here: {outbox.problem}"))
        return Sent([delivery])
    request.session = session if colon else request.session
    return Sent(await mail.send(call.fleet, call.subscriber, request))


@handles(ReadPosts, ANYONE, waits=True, through_pipes=True)
async def read(call: Call, request: ReadPosts) -> Posts:
    store, thread = call.fleet.messages, request.thread_id
    stream = mail.readable_stream(call.fleet, call.subscriber, request.stream)
    query = MessageQuery(stream, request.after or 0, thread)
    if not request.acknowledged:
        after = store.cursor(call.subscriber, stream, thread) if request.after is None else request.after
        query = MessageQuery(stream, after, thread, unread_by=call.subscriber)
    page = await store.read(query)
    if page.posts or not request.wait:
        return page
    try:
        return await asyncio.wait_for(store.wait(query), request.timeout)
    except TimeoutError:
        raise GraithError("timeout", "no message arrived in time") from None


@handles(AwaitMail, SESSIONS, waits=True)
async def await_mail(call: Call, request: AwaitMail) -> Done:
    assert call.caller
    await announce.wait_for_messages(call.fleet.sessions[call.caller])
    return Done()


@handles(Ack, ANYONE, through_pipes=True)
async def ack(call: Call, request: Ack) -> Done:
    stream = mail.readable_stream(call.fleet, call.subscriber, request.stream)
    await call.fleet.messages.ack(call.subscriber, stream, request.seq, request.thread_id)
    return Done()


@handles(ListTopics, ANYONE, through_pipes=True)
async def list_topics(call: Call, request: ListTopics) -> Topics:
    return Topics(mail.topics(call.fleet, call.subscriber))
