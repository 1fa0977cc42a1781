"""A real sshd on loopback, whose logins land in one of the test's worlds."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import threading

import psutil


class Sshd:
    """An ssh server that a test can cut off, freeze or silence.

    This class listens on the port itself, and starts an sshd for each connection.
    """

    def __init__(self, world):
        self.folder = folder = world.root / "ssh"
        self.links = []
        self.is_down = self.is_silent = False
        self._held = []
        folder.mkdir()
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        for name in "host", "user":
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
        self._listener = socket.create_server(("127.0.0.1", 0))
        # As on a real host, only the profile puts gr on the PATH, and the profile prints something.
        exports = f"export PATH={world.env['PATH']} FROM_PROFILE=yes\necho Hello\n"
        for name in ".profile", ".zprofile":
            (world.home / name).write_text(exports)
        (fish := world.home / "config/fish").mkdir()
        (fish / "config.fish").write_text(f"if status is-login\n{exports}end\n")
        # sshd gives a command to the account's shell, whatever SHELL is.
        forced = 'ForceCommand exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"\n' * (world.env["SHELL"] != "/bin/sh")
        variables = " ".join(f'"{k}={v}"' for k, v in world.env.items() if k not in ("PATH", "TERM"))
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n"
            f"SetEnv {variables}\n{forced}"
        )
        (folder / "known_hosts").write_text(f"far {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"Host far\nHostName 127.0.0.1\nPort {self._listener.getsockname()[1]}\n"
            f"User {getpass.getuser()}\n"
            f"HostKeyAlias far\nUserKnownHostsFile {folder}/known_hosts\nIdentityFile {folder}/user\n"
            "IdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
        )
        threading.Thread(target=self._serve, daemon=True).start()

    def table(self, name="box", *ssh_args):
        """Return the config's `[hosts.NAME]` table for this server."""
        args = json.dumps(["-F", str(self.folder / "config"), *ssh_args])
        return f'[hosts.{name}]\nssh = "far"\nssh_args = {args}\n'

    def cut(self, number=signal.SIGKILL):
        """Signal only sshd's own processes, so that what they started sees a real loss of the connection."""
        for link in [link for link in self.links if link.poll() is None]:
            with contextlib.suppress(psutil.Error):
                top = psutil.Process(link.pid)
                for process in [top, *top.children(recursive=True)]:
                    with contextlib.suppress(psutil.Error):
                        if process.name().startswith("sshd"):
                            process.send_signal(number)

    def answer(self):
        """Accept connections again, including those that were kept waiting."""
        self.is_down = self.is_silent = False
        while self._held:
            self._start(self._held.pop())

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        for connection in self._held:
            connection.close()
        for link in self.links:
            link.wait()

    def _serve(self):
        with contextlib.suppress(OSError):
            while connection := self._listener.accept()[0]:
                if self.is_down:
                    connection.close()
                else:
                    (self._held.append if self.is_silent else self._start)(connection)

    def _start(self, connection):
        program = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
        command = [program, "-i", "-f", self.folder / "sshd_config", "-E", self.folder / "log"]
        with connection:
            self.links.append(subprocess.Popen(command, stdin=connection, stdout=connection, env={}))
