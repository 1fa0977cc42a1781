"""A connection to another host's daemon, carried by one ssh command that runs `gr daemon stdio` there."""

import re
import socket
import subprocess
import tempfile

import msgspec
from msgspec.structs import replace

from gr.client.hosts.ssh import Ssh
from gr.client.hosts.translation import Translation
from protocol.client import Client
from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.messages import Handshake, Message
from protocol.messages.hosts import GREETING, Greeting

MAX_LOGIN_OUTPUT = 1 << 20
SSH_FAILED, NOT_FOUND = 255, 127


class SshChannel:
    """An ssh process that runs `gr daemon stdio` on a host, with its input and output joined to `socket`."""

    def __init__(self, host: str, ssh: Ssh, start: bool, may_ask: bool) -> None:
        self._host = host
        self._may_ask = may_ask
        self.socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        argv = ssh.gr_argv(["daemon", "stdio"] if start else ["daemon", "stdio", "--no-start"], may_ask)
        with theirs:
            try:
                self._ssh = subprocess.Popen(
                    argv,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._errors,
                    cwd=ssh.folder,
                    start_new_session=not may_ask,
                )
            except FileNotFoundError:
                raise GraithError("host_down", "ssh is not installed", "install OpenSSH's client") from None

    def greeting(self, timeout: float | None) -> Greeting:
        """Read the `Greeting` that `gr daemon stdio` prints first, skipping any output of the login shell.

        The host sends nothing more until it gets a handshake, so this cannot read too far.
        """
        self.socket.settimeout(timeout)
        received = b""
        try:
            while not received.partition(GREETING)[2].endswith(b"\n"):
                if not (more := self.socket.recv(1 << 16)) or len(received) > MAX_LOGIN_OUTPUT:
                    raise self._failure(received)
                received += more
        except TimeoutError:
            raise GraithError("host_down", f"{self._host} does not answer") from None
        self._errors.close()
        return msgspec.json.decode(received.partition(GREETING)[2], type=Greeting)

    def close(self) -> None:
        self.socket.close()
        self._ssh.kill()  # The shared ssh connection is a separate process, and stays up.
        self._ssh.wait()
        self._errors.close()

    def _failure(self, received: bytes) -> GraithError:
        """Wait for ssh to exit, and return an error that says why `gr` did not answer on the host."""
        self.socket.close()
        code = self._ssh.wait()
        self._errors.seek(0)
        text = (self._errors.read() or received).decode(errors="replace").strip() or f"exit code {code}"
        cause = text.splitlines()[-1].removeprefix("ssh: ").removeprefix("gr: ")[:300]
        if code == SSH_FAILED:
            hint = ""
            if "HOST IDENTIFICATION HAS CHANGED" in text:
                cause, hint = (
                    "its host key has changed",
                    "if you know why, `ssh-keygen -R` forgets the old one",
                )
            elif not self._may_ask and re.search("Host key verification|Permission denied", cause):
                hint = f"run `gr --host {self._host} list` at a terminal, where ssh can ask you"
            return GraithError("host_down", f"{self._host} cannot be reached ({cause})", hint)
        hints = {
            NOT_FOUND: f"install graith there, or give its path as hosts.{self._host}.gr",
            2: "upgrade graith there",
        }
        return GraithError("host_down", f"gr failed on {self._host} ({cause})", hints.get(code, ""))


class RemoteClient(Client):
    """A client for another host's daemon. It rewrites the session names, ids and paths in every message."""

    def __init__(self, channel: SshChannel, translation: Translation) -> None:
        super().__init__(channel.socket)
        self._channel = channel
        self._translation = translation

    def send(self, message: Message | bytes) -> None:
        if isinstance(message, Handshake):
            message = replace(message, visitor=bool(session_token()))
        super().send(message if isinstance(message, bytes) else self._translation.outward(message))

    def close(self) -> None:
        self._channel.close()

    def _decode(self, payload: bytes) -> Message:
        return self._translation.inward(super()._decode(payload))
