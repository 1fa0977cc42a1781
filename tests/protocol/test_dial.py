"""Dialling picks the right socket and token, and reports a refusal or a missing daemon."""

import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from protocol.client import Client
from protocol.dial import Dialer
from protocol.environment import SOCKET, TOKEN
from protocol.errors import GraithError
from protocol.messages import HandshakeErr
from protocol.paths import Paths


@pytest.fixture
def paths():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, mock.patch.dict(os.environ, clear=True):
        paths = Paths(Path(folder))
        paths.make_run_dir()
        paths.token.write_text("the person's\n")
        yield paths


def token_sent_by(dialer, address):
    """Play a daemon at `address` that refuses the handshake, and return the token that it was shown."""
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        listener.bind(str(address))
        listener.listen()
        connecting = pool.submit(dialer.connect, 30)
        with Client(listener.accept()[0]) as peer:
            token = peer.next(30).token
            peer.send(HandshakeErr("unauthorized", "the token is not valid", "", 1))
            with pytest.raises(GraithError, match="the token is not valid"):
                connecting.result()
    address.unlink()
    return token


def test_a_caller_dials_as_its_session_or_else_as_the_person(paths):
    assert token_sent_by(Dialer.for_caller(paths), paths.socket) == "the person's"
    os.environ |= {SOCKET: str(elsewhere := paths.data / "elsewhere"), TOKEN: "the session's"}
    assert token_sent_by(Dialer.for_caller(paths), elsewhere) == "the session's"
    assert token_sent_by(Dialer.for_person(paths), paths.socket) == "the person's"


def test_a_session_without_a_token_never_borrows_the_persons(paths):
    os.environ[SOCKET] = str(paths.socket)
    assert token_sent_by(Dialer.for_session(), paths.socket) == ""


def test_a_missing_daemon_and_a_folder_that_others_can_write_are_reported(paths):
    with pytest.raises(GraithError, match="the daemon is not running"):
        Dialer.for_person(paths).connect_with_retries(0)
    paths.run.chmod(0o777)
    with pytest.raises(GraithError, match="not a folder of yours alone"):
        Dialer.for_person(paths).connect()
