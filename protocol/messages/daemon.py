"""Messages that control the daemon.

Their fields must never change, because a newer client uses them to replace an older daemon.
"""

from protocol.messages import Done, Message, Request
from protocol.messages.fields import Verbatim


class DaemonStatus(Message):
    running: bool
    pid: int | None
    keeper_pid: int | None
    version: Verbatim | None
    socket: Verbatim


class GetDaemonStatus(Request[DaemonStatus]):
    pass


class StopDaemon(Request[Done]):
    pass


class RestartDaemon(Request[Done]):
    """Restart the daemon under the interpreter `python`, and keep every agent running."""

    python: Verbatim


class ReloadConfig(Request[Done]):
    pass
