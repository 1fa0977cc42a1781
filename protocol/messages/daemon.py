"""Controlling the daemon. These never change shape: they are how a new client replaces an old daemon."""

from protocol.messages import Done, Message, Request


class DaemonStatus(Message):
    running: bool
    pid: int | None
    keeper_pid: int | None
    version: str | None
    socket: str


class GetDaemonStatus(Request[DaemonStatus]):
    pass


class StopDaemon(Request[Done]):
    pass


class RestartDaemon(Request[Done]):
    """Come back under the interpreter `python`, with every agent still running."""

    python: str


class ReloadConfig(Request[Done]):
    pass
