"""The attached client's connection to a daemon, which reconnects when the daemon restarts."""

import os
import time
from typing import cast

from gr.client.connector import RECONNECT_TIMEOUT, Connector
from gr.terminal.terminal import UserTerminal
from protocol.client import Client
from protocol.errors import Disconnected, GraithError
from protocol.messages import Error, Message, Notice, Reply, Request, Unknown
from protocol.messages.sessions import Environment
from protocol.messages.terminal import Attach, Attached, Detach, Ended
from protocol.text import inert_line

MAX_UNSENT = 8 << 20
DETACH_TIMEOUT = 2.0
SWITCH_TIMEOUT = 5.0
OUTAGE_NOTICE_DELAY = 1.0  # A daemon that only restarts is back sooner than this.


class AttachConnection:
    """Sends keys and requests to the attached session's daemon, and writes its output to the terminal.

    `client` is None while the daemon cannot be reached. `ended` is set once the agent has exited, the session
    has been deleted or the daemon has stopped.
    """

    attached: Attached

    def __init__(self, connector: Connector, client: Client, terminal: UserTerminal) -> None:
        self.client: Client | None = client
        self.ended: Ended | None = None
        self._connector = connector
        self._terminal = terminal
        self._unsent = b""
        self._lost_at = 0.0
        self._notice = ""

    def open(self, session: str, timeout: float = RECONNECT_TIMEOUT) -> None:
        """Attach to a session on any host, waiting up to `timeout` seconds for an absent daemon."""
        if (connector := self._connector.for_session(session)) is not self._connector:
            client = _connect(connector)
            self.close()
            self._connector, self.client, self._unsent = connector, client, b""
        while True:
            try:
                return self.attach(session)
            except Disconnected:
                if connector.host and hasattr(self, "attached") and self.attached.session.id == session:
                    return None  # The attach loop reports the outage, and reconnects.
                self.client = self._connector.reconnect(timeout)

    def attach(self, session: str, reconnect: bool = False) -> None:
        """Attach to a session of the daemon that is already connected."""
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
        """Detach, and show the output that is still on its way, since the daemon counts that as shown."""
        try:
            self.request(Detach(), timeout=DETACH_TIMEOUT)
        except Disconnected:
            return

    def request(self, request: Request[Reply], timeout: float | None = None) -> Reply:
        """Send a request and return its reply, showing any output that arrives meanwhile.

        A daemon that is silent for `timeout` seconds counts as disconnected.
        """
        self.send(request)
        try:
            while self.client:
                if reply := self._handle(self.client.next(timeout)):
                    return cast(Reply, reply)
        except Disconnected:
            self._mark_disconnected()
        raise Disconnected

    def send(self, item: Message | bytes) -> None:
        """Send a message or keys. Keys that are typed while the daemon is away are sent when it is back.

        Keys are dropped once the user has been told that another host is unreachable, since by the time it is
        back its agent may show something else entirely.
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
        """Handle what has arrived from the daemon. Set `read` if the socket is readable, to read it first."""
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
        """Make one attempt to reconnect and attach again, and tell the user if the outage goes on."""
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
        """Write a line of text over the terminal's bottom row, unless it is there already."""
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
        """Handle one item from the daemon, and return it if it is the reply to a request.

        Output is shown, an `Ended` is stored in `self.ended`, and an `Error` is raised.
        """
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
    """Connect to the daemon of a session that is being switched to.

    Another host gets a few seconds to answer.
    """
    if not connector.host:
        return connector.reconnect(timeout=0)
    deadline = time.monotonic() + SWITCH_TIMEOUT
    while not (client := connector.redial()):
        if time.monotonic() > deadline:
            raise connector.problem or GraithError("host_down", f"{connector.host} has not answered")
        time.sleep(0.005)
    return client
