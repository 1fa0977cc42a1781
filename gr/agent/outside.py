"""Reaches the person's data from inside a session's sandbox, by way of the daemon."""

import contextlib
import os

from protocol.dial import Dialer
from protocol.environment import AGENT_SANDBOXED, session_token
from protocol.errors import Disconnected
from protocol.messages import Reply, Request
from protocol.messages.builtin import AgentFile, AgentFileKind, ReadAgentFiles

RESTART_TIMEOUT = 10.0  # A request waits this long for a daemon that is restarting.
HANDSHAKE_TIMEOUT = 5.0

_last_read: dict[AgentFileKind, list[AgentFile]] = {}


def is_sandboxed() -> bool:
    """Whether this is the built-in agent of a sandboxed session, or one that its commands have started."""
    return bool(os.environ.get(AGENT_SANDBOXED) and session_token())


def request(message: Request[Reply]) -> Reply:
    with Dialer.for_session().connect_with_retries(RESTART_TIMEOUT) as client:
        return client.request(message)


def request_if_up(message: Request[Reply]) -> Reply | None:
    """Send a request and return the reply, or return None at once if the daemon is away."""
    with (
        contextlib.suppress(Disconnected, OSError),
        Dialer.for_session().connect(HANDSHAKE_TIMEOUT) as client,
    ):
        return client.request(message)
    return None


def read_files(kind: AgentFileKind) -> list[AgentFile]:
    """Return the person's files of one kind, and then those of the repository's sandboxed sessions.

    While the daemon is away, the files that were read last stay in force.
    """
    if reply := (request_if_up if kind in _last_read else request)(ReadAgentFiles(kind)):
        _last_read[kind] = reply.files
    return _last_read[kind]
