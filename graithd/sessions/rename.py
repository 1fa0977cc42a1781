"""Checks and changes a session's name, and stores the summary that `gr status` sets."""

import time

from graithd.messaging.drafts import GRAITH
from graithd.messaging.reserved_names import reserved_name_like
from graithd.state.live_session import LiveSession
from graithd.state.records import Summary
from protocol.errors import GraithError
from protocol.messages.messaging import HUMAN
from protocol.text import inert_line

MAX_NAME = 64
MAX_SUMMARY = 1000


def check_name(name: str, of: str = "session", longest: int = MAX_NAME) -> None:
    """Refuse a name that is empty, too long, unsafe to print or type, or looks like `human` or `graith`.

    `of` says what is being named, for the message.
    """
    reserved = reserved_name_like(name[: longest + 1])
    rules = {
        "cannot be empty": not name,
        f"can have at most {longest} characters": len(name) > longest,
        "cannot hold control characters": inert_line(name) != name or len(name.splitlines()) > 1,
        "cannot begin or end with a space": name != name.strip(),
        "cannot begin with -": name.startswith("-"),
        "cannot hold a colon": ":" in name,
        f"cannot be or look like {HUMAN}, which is the person's": reserved == HUMAN,
        f"cannot be or look like {GRAITH}, which signs graith's own messages": reserved == GRAITH,
    }
    for rule, broken in rules.items():
        if broken:
            raise GraithError("invalid_name", f"a {of}'s name {rule}", f"change {name[:MAX_NAME]!r}")


async def rename(session: LiveSession, name: str) -> None:
    """Rename a session. Its branch and folder keep their names, since the agent is using them."""
    check_name(name)
    async with session.locked():
        await session.update(name=name)


async def set_summary(session: LiveSession, text: str | None, ttl: float | None) -> None:
    """Set or clear a session's summary. It fades after `ttl` seconds, or never if that is 0."""
    if text and len(text) > MAX_SUMMARY:
        raise GraithError("too_large", f"a status can have at most {MAX_SUMMARY} characters")
    lifetime = (session.config.status.ttl if ttl is None else ttl) or 1e10
    async with session.locked():
        summary = Summary(inert_line(text), time.time() + lifetime) if text else None
        await session.update(summary=summary)
    session.summary_timer.cancel()
    if summary and lifetime < 86400:  # The timer lets dashboards see the summary fade.
        session.summary_timer.start(lifetime + 0.01, session.changed)
