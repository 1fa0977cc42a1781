"""A viewer's connection to the daemon. It outlasts the daemon's restarts."""

import os
import time
from typing import cast

from gr.client.connector import RECONNECT_TIMEOUT, Connector
from gr.terminal.terminal import Terminal
from protocol.client import Client
from protocol.errors import Disconnected, GraithError
from protocol.messages import Error, Message, Notice, Reply, Request, Unknown
from protocol.messages.sessions import Environment
from protocol.messages.terminal import Attach, Attached, Detach, Ended
from protocol.text import inert_line

MAX_UNSENT = 8 << 20
DETACH_TIMEOUT = 2.0
SWITCH_TIMEOUT = 5.0
OUTAGE_NOTICE_DELAY = 1.0  # A daemon that restarts is back sooner.


class AttachConnection:
    attached: Attached

    def __init__(self, connector: Connector, client: Client, terminal: Terminal) -> None:
        self.client: Client | None = client
        self.ended: Ended | None = None
        self._connector = connector
        self._terminal = terminal
        self._unsent = b""
        self._lost_at = 0.0
        self._notice = ""

    def open(self, session: str, timeout: float = RECONNECT_TIMEOUT) -> None:
        if (connector := self._connector.of(session)) is not self._connector:
            client = _connect(connector)
            self.close()
            self._connector, self.client, self._unsent = connector, client, b""
        while True:
            try:
                return self.attach(session)
            except Disconnected:
                if connector.host and hasattr(self, "attached") and self.attached.session.id == session:
                    return None  # The loop says so, and reconnects.
                self.client = self._connector.reconnect(timeout)

    def attach(self, session: str, reconnect: bool = False) -> None:
        terminal = self._terminal
        self.ended, self._notice = None, ""
        request = Attach(
            session=session,
            size=terminal.size,
            terminal=terminal.name,
            reconnect=reconnect,
            colors=terminal.colors if terminal.colors.background else None,
            ssh_auth_sock=os.environ.get("SSH_AUTH_SOCK"),
            environment=Environment.current(),
            host=self._connector.host,
        )
        self.attached = self.request(request)

    def detach(self) -> None:
        """The daemon counts all that it has sent as seen, so this shows it before it returns."""
        try:
            self.request(Detach(), timeout=DETACH_TIMEOUT)
        except Disconnected:
            return

    def request(self, request: Request[Reply], timeout: float | None = None) -> Reply:
        """Output keeps flowing meanwhile. A daemon that is silent for `patience` seconds counts as gone."""
        self.send(request)
        try:
            while self.client:
                if reply := self._handle(self.client.next(timeout)):
                    return cast(Reply, reply)
        except Disconnected:
            self._mark_disconnected()
        raise Disconnected

    def send(self, item: Message | bytes) -> None:
        """Keys that are typed while the daemon is away reach the agent when it is back.

        Not once the link to another host is said to be down: by then it may show something else entirely.
        """
        try:
            if self.client:
                self.client.send(item)
                return
        except Disconnected:
            self._mark_disconnected()
        if (
            isinstance(item, bytes)
            and len(self._unsent) < MAX_UNSENT
            and not (self._connector.host and self._notice)
        ):
            self._unsent += item

    def receive(self, read: bool) -> None:
        """Handle what has arrived. With `read`, the socket has more."""
        assert self.client
        try:
            if read:
                self.client.fill()
        except Disconnected:
            self._mark_disconnected()
            return
        for item in self.client.received():
            self._handle(item)

    def try_to_reconnect(self) -> None:
        outage, host = time.monotonic() - self._lost_at, self._connector.host
        self.client = self._connector.redial()
        if self.client:
            before = self.attached.session
            try:
                self.attach(before.id, reconnect=True)
            except Disconnected:
                return
            if before.status == "running" != self.attached.session.status:
                self.ended = Ended("exited", self.attached.session.exit_code)
            unsent, self._unsent = self._unsent, b""
            self.send(unsent)
            if self.client:
                self.receive(read=False)  # The repaint may have come in one read with the reply.
        elif outage > RECONNECT_TIMEOUT and not host:
            raise GraithError("daemon_down", "the daemon did not come back", "`gr daemon start` says why")
        elif host and outage > OUTAGE_NOTICE_DELAY:
            self._unsent, problem = b"", self._connector.problem
            self._show_notice(
                f"lost {host}; reconnecting, and keys are not sent{f': {problem.message}' if problem else ''}"
            )
        elif not host and outage > OUTAGE_NOTICE_DELAY:
            self._show_notice("waiting for the daemon")

    def _show_notice(self, text: str) -> None:
        if text != self._notice:
            self._notice, line = text, inert_line(text)[: max(self._terminal.size.cols - 2, 22)]
            self._terminal.show(f"\x1b[?2026l\x1b[9999H\x1b[0;7m\x1b[2K {line} \x1b[0m".encode())

    def close(self) -> None:
        if self.client:
            self.client.close()
        self.client = None

    def _mark_disconnected(self) -> None:
        self.close()
        self._lost_at, self._notice = time.monotonic(), ""

    def _handle(self, item: Message | bytes) -> Message | None:
        """Returns a reply, and deals with anything else."""
        if isinstance(item, bytes):
            self._terminal.show(item)
        elif isinstance(item, Ended):
            self.ended = item
        elif isinstance(item, Error):
            raise item.exception()
        elif not isinstance(item, Notice | Unknown):
            return item
        return None


def _connect(connector: Connector) -> Client:
    if not connector.host:
        return connector.reconnect(timeout=0)
    deadline = time.monotonic() + SWITCH_TIMEOUT
    while not (client := connector.redial()):
        if time.monotonic() > deadline:
            raise connector.problem or GraithError("host_down", f"{connector.host} has not answered")
        time.sleep(0.005)
    return client
