"""`gr daemon stdio`, which runs at the far end of ssh and joins its input and output to the daemon there."""

import contextlib
import os
import socket
import sys
import threading
import time
from typing import Any

import msgspec

from gr.client.local import LocalConnector
from protocol.environment import session_token
from protocol.errors import GraithError, from_os_error
from protocol.frames import CONTROL, FrameDecoder, frame
from protocol.messages.hosts import GREETING, Greeting
from protocol.messages.sessions import Environment

_READ_SIZE = 100_000


def serve(start: bool, config: str | None = None) -> int:
    """Relay standard input and output to this machine's daemon until either closes. Return the exit code.

    With `start`, the daemon is started if it is not running. Errors go to stderr, where the other machine
    reads them. Notices about starting the daemon are dropped.
    """
    try:
        connector = LocalConnector(lambda notice: None)
        connector.config = config
        _relay(connector, start)
    except (GraithError, OSError) as error:
        print(f"gr: {from_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _relay(connector: LocalConnector, start: bool) -> None:
    client = connector.connect(any_version=True) if start else connector.dial(any_version=True)
    greeting = Greeting(os.path.realpath(os.path.expanduser("~")), bool(client), time.time())
    _write(b"\n" + GREETING + msgspec.json.encode(greeting) + b"\n")
    if not client:
        return
    client.close()
    with socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(ConnectionError):
        daemon.connect(connector.socket)
        token = session_token() or connector.paths.token.read_text().strip()
        threading.Thread(target=_forward_input, args=[daemon, token], daemon=True).start()
        while data := daemon.recv(_READ_SIZE):
            _write(data)


def _forward_input(daemon: socket.socket, token: str) -> None:
    decoder = FrameDecoder()
    with contextlib.suppress(OSError, GraithError, ValueError, RecursionError):
        while data := os.read(0, _READ_SIZE):
            for channel, payload in decoder.feed(data):
                daemon.sendall(
                    frame(channel, _fill_in_local_values(payload, token) if channel == CONTROL else payload)
                )
    with contextlib.suppress(OSError):
        daemon.shutdown(socket.SHUT_RDWR)


def _fill_in_local_values(payload: bytes, token: str) -> bytes:
    """Put this machine's token, ssh agent and environment into a control message.

    The message is handled as plain JSON, so that fields which only a newer client knows pass through.
    """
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
