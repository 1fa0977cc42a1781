"""Runs the keeper, which spawns agents, holds their PTYs open and restarts a daemon that has died.

It has no threads, never reads a PTY, and imports as little as it can.
Its command line is `python -m graithd.keeper LOCK SOCKET`.
"""

import contextlib
import fcntl
import hmac
import os
import selectors
import signal
import socket
import sys
import time

from graithd.keeper.channel import KEY_SIZE, VERSION, KeeperChannel, KeeperMessage
from graithd.keeper.spawn import spawn

MAX_QUICK_FAILURES = 5
QUICK_FAILURE_TIME = 10.0
KEY_TIMEOUT = 0.25
RETRY_DELAY = 0.2


class HeldLaunch:
    """One launch of an agent: the master of its PTY, and its exit code once it has ended."""

    def __init__(self, pid: int, fd: int, started: float, child: bool) -> None:
        self.pid = pid
        self.fd = fd
        self.started = started
        # False for an earlier keeper's agent, which we cannot reap and the daemon watches.
        self.child = child
        self.code: int | None = None


class DaemonRestarter:
    """Starts the daemon again, until it has failed five times in quick succession."""

    def __init__(self) -> None:
        self.argv: list[str] = []
        self.pid: int | None = None
        self._started = 0.0
        self._failures = 0

    def seconds_until_due(self) -> float | None:
        if self.pid or not self.argv or self._failures >= MAX_QUICK_FAILURES:
            return None
        return max(0.0, self._started + RETRY_DELAY - time.monotonic())

    def start(self) -> None:
        self._started = time.monotonic()
        try:
            self.pid = _start_detached(self.argv)
        except OSError as error:
            print(f"keeper: cannot start the daemon: {error}", file=sys.stderr)
            self._failures += 1

    def ended(self, code: int) -> None:
        # Being killed says nothing about whether the next daemon can start.
        failed = code not in (0, -signal.SIGKILL) and time.monotonic() - self._started < QUICK_FAILURE_TIME
        self._failures = self._failures + 1 if failed else 0
        self.pid = None

    def reset_failures(self) -> None:
        """Reset the count of failed daemon starts, if the daemon that now runs was not started by the keeper.

        Since that daemon could start, the cause of the failures must be gone.
        """
        if not self.pid:
            self._failures = 0


class Keeper:
    """The keeper's event loop, which serves one daemon at a time."""

    def __init__(self, socket_path: str, key: bytes) -> None:
        self._key = key
        self._socket_path = socket_path
        self._listener = _listen(socket_path)
        self._daemon: KeeperChannel | None = None
        self._held: dict[str, HeldLaunch] = {}
        self._memos: dict[str, object] = {}
        self._restarter = DaemonRestarter()
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        while True:
            daemon = self._daemon
            # A new daemon is accepted only after everything that the old one sent has been read.
            peer = daemon.socket if daemon else self._listener
            with selectors.PollSelector() as selector:
                writing = selectors.EVENT_WRITE if daemon and daemon.has_unsent else 0
                selector.register(peer, selectors.EVENT_READ | writing)
                selector.register(self._signals, selectors.EVENT_READ)
                timeout = None if daemon else self._restarter.seconds_until_due()
                ready = [key.fileobj for key, _ in selector.select(timeout)]
            if self._signals in ready:
                os.read(self._signals, 4096)
                self._reap()
            if peer in ready and daemon:
                self._serve(daemon)
            elif peer in ready:
                self._authenticate(self._listener.accept()[0])
            elif not daemon and self._restarter.seconds_until_due() == 0:
                self._restarter.start()

    def _authenticate(self, connection: socket.socket) -> None:
        connection.settimeout(KEY_TIMEOUT)  # A daemon that was too slow dials again.
        with contextlib.suppress(OSError):
            if hmac.compare_digest(connection.recv(KEY_SIZE), self._key):
                self._greet(KeeperChannel(connection))
                return
        connection.close()

    def _greet(self, daemon: KeeperChannel) -> None:
        """Send a newly connected daemon each agent's PTY, and the values left by `KeeperLink.set_memo`."""
        self._daemon = daemon
        for launch in self._held:
            self._report(daemon, launch)
        for key, value in self._memos.items():
            daemon.send("memo", key=key, value=value)
        daemon.send("ready", version=VERSION, pid=os.getpid())

    def _report(self, daemon: KeeperChannel, launch: str) -> None:
        held = self._held[launch]
        daemon.send("held", held.fd, launch=launch, pid=held.pid, started=held.started, child=held.child)
        if held.code is not None:
            daemon.send("exited", launch=launch, code=held.code)

    def _serve(self, daemon: KeeperChannel) -> None:
        daemon.flush()
        try:
            messages = daemon.receive()
        except EOFError:
            daemon.close()
            self._daemon = None
            if not os.path.exists(self._socket_path):  # Cleaners of /tmp remove old sockets.
                self._listener = _listen(self._socket_path)
            return
        for message in messages:
            match message["type"]:
                case "spawn":
                    self._spawn(daemon, message)
                case "hold" if message["fd"] is not None:
                    self._release(message["launch"])
                    self._held[message["launch"]] = HeldLaunch(
                        message["pid"], message["fd"], message["started"], child=False
                    )
                case "release":
                    self._release(message["launch"])
                case "memo" if message["value"] is None:
                    self._memos.pop(message["key"], None)
                case "memo":
                    self._memos[message["key"]] = message["value"]
                case "revive_with":
                    self._restarter.argv = message["argv"]
                    self._restarter.reset_failures()
                case "quit":
                    sys.exit(0)

    def _spawn(self, daemon: KeeperChannel, request: KeeperMessage) -> None:
        launch = request["launch"]
        if launch not in self._held:
            try:
                pid, fd = spawn(request)
            except Exception as error:  # ptyprocess raises plain `Exception` too.
                daemon.send("failed", launch=launch, error=str(error))
                return
            self._held[launch] = HeldLaunch(pid, fd, time.time(), child=True)
        self._report(daemon, launch)

    def _release(self, launch: str) -> None:
        if held := self._held.pop(launch, None):
            os.close(held.fd)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            code = os.waitstatus_to_exitcode(status)
            if pid == self._restarter.pid:
                self._restarter.ended(code)
            for launch, held in self._held.items():
                if held.pid == pid and held.child and held.code is None:
                    held.code = code
                    if self._daemon:
                        self._daemon.send("exited", launch=launch, code=code)


def _start_detached(argv: list[str]) -> int:
    """Start a program in a new Unix session, and return its pid.

    `posix_spawn` will not do: it has no `setsid` in a Python built for old systems, as conda's is.
    """
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        os.execv(argv[0], argv)
    except OSError as error:
        print(f"keeper: cannot start the daemon: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _listen(path: str) -> socket.socket:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    return listener


def main(lock_path: str, socket_path: str) -> None:
    lock = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    os.pwrite(lock, key := os.urandom(KEY_SIZE), 0)
    Keeper(socket_path, key).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
