"""`gr daemon stdio`: the far end of an ssh command, which it joins to this machine's daemon."""

import contextlib
import os
import socket
import sys
import threading
import time
from typing import Any

import msgspec

from gr.client.connector import Connector
from protocol.environment import session_token
from protocol.errors import GraithError, from_os_error
from protocol.frames import CONTROL, FrameDecoder, frame
from protocol.messages.hosts import GREETING, Greeting
from protocol.messages.sessions import Environment

_READ = 100_000


def serve(start: bool, config: str | None = None) -> int:
    """The exit code. The other end reads an error from stderr, and has no use for a notice."""
    try:
        connector = Connector(lambda notice: None)
        connector.config = config
        _join(connector, start)
    except (GraithError, OSError) as error:
        print(f"gr: {from_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _join(connector: Connector, start: bool) -> None:
    client = connector.connect(any_version=True) if start else connector.dial(any_version=True)
    greeting = Greeting(os.path.realpath(os.path.expanduser("~")), bool(client), time.time())
    _write(b"\n" + GREETING + msgspec.json.encode(greeting) + b"\n")
    if not client:
        return
    client.close()
    with socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(ConnectionError):
        daemon.connect(connector.socket)
        token = session_token() or connector.paths.token.read_text().strip()
        threading.Thread(target=_pass_on_input, args=[daemon, token], daemon=True).start()
        while data := daemon.recv(_READ):
            _write(data)


def _pass_on_input(daemon: socket.socket, token: str) -> None:
    decoder = FrameDecoder()
    with contextlib.suppress(OSError, GraithError, ValueError, RecursionError):
        while data := os.read(0, _READ):
            for channel, payload in decoder.feed(data):
                daemon.sendall(frame(channel, _completed(payload, token) if channel == CONTROL else payload))
    with contextlib.suppress(OSError):
        daemon.shutdown(socket.SHUT_RDWR)


def _completed(payload: bytes, token: str) -> bytes:
    """With what only this machine has. As plain JSON, so that a newer client's fields pass through."""
    envelope = msgspec.json.decode(payload, type=dict[str, Any])
    fields = msgspec.convert(envelope.setdefault("payload", {}), dict[str, Any])
    if envelope.get("type") == "handshake":
        fields["token"] = token
    if "ssh_auth_sock" in fields:
        fields["ssh_auth_sock"] = os.environ.get("SSH_AUTH_SOCK")
    if fields.get("environment"):
        given, fields["environment"] = (
            msgspec.convert(fields["environment"], Environment),
            Environment.current(),
        )
        fields["environment"].variables |= given.variables
    return msgspec.json.encode(envelope | {"payload": fields})


def _write(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]
