"""Checks that the daemon answers and is up to date, and that its keeper is running."""

import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from graithd.doctor.commands import output_of
from graithd.doctor.context import DoctorContext, DoctorResult
from protocol import PROTOCOL_VERSION, __version__
from protocol.dial import Dialer
from protocol.errors import Disconnected
from protocol.messages import HandshakeErr
from protocol.messages.daemon import GetDaemonStatus
from protocol.paths import Paths, is_locked, tilde

HANDSHAKE_TIMEOUT = 3


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    paths = context.paths
    if is_locked(paths.daemon_lock):
        yield from _check_running_daemon(paths)
    elif is_locked(paths.keeper_lock):
        cause = "no daemon is running, so the agents that the keeper holds are waiting"
        yield DoctorResult(
            "failure", cause, f"`gr daemon start` starts it or says why not; see also {tilde(paths.log)}"
        )
    else:
        for path in filter(Path.exists, [paths.log, paths.stderr, paths.daemon_lock, paths.keeper_lock]):
            path.open("ab").close()  # An error here would also keep the daemon from starting.
        yield DoctorResult("ok", "not running; the first command that needs it starts it")


def _check_running_daemon(paths: Paths) -> Iterator[DoctorResult]:
    try:
        client, hello = Dialer.for_person(paths).greet(HANDSHAKE_TIMEOUT)
        with client:
            status = None if isinstance(hello, HandshakeErr) else client.request(GetDaemonStatus())
    except (OSError, Disconnected) as error:
        silent = isinstance(error, TimeoutError)
        cause = (
            f"it has not answered in {HANDSHAKE_TIMEOUT} s" if silent else f"it cannot be reached ({error})"
        )
        yield DoctorResult(
            "failure",
            f"the daemon is running, but {cause}",
            f"if it is not just starting, {_restart_hint(paths)}",
        )
        return

    def restart() -> None:
        output_of(sys.executable, "-P", "-E", "-m", "gr", "daemon", "restart")

    upgrade = "`gr daemon restart` starts the installed version, and keeps the agents running"
    if isinstance(hello, HandshakeErr) and hello.code == "version":
        cause = f"the daemon speaks protocol {hello.version}, and gr {PROTOCOL_VERSION}"
        newer = hello.version > PROTOCOL_VERSION
        yield DoctorResult(
            "failure", cause, "upgrade this gr" if newer else upgrade, None if newer else restart
        )
    elif not status:
        yield DoctorResult(
            "failure", f"the daemon refuses the token in {tilde(paths.token)}", _restart_hint(paths)
        )
    else:
        yield DoctorResult("ok", f"running, pid {status.pid}, on {tilde(status.socket)}")
        if status.version != __version__:
            yield DoctorResult(
                "warning", f"the daemon is version {status.version}, and gr {__version__}", upgrade, restart
            )
        if is_locked(paths.keeper_lock):
            yield DoctorResult("ok", f"the keeper is running, pid {status.keeper_pid}")
        else:
            cause = "there is no keeper, so a crash of the daemon would end the agents"
            yield DoctorResult(
                "failure", cause, f"see {tilde(paths.stderr)}; do not restart the daemon while they work"
            )


def _restart_hint(paths: Paths) -> str:
    """Return advice to kill the daemon with SIGKILL. SIGTERM would end the agents too."""
    files = ((each.pid, each.info["open_files"] or []) for each in psutil.process_iter(["open_files"]))
    pid = next((pid for pid, held in files if str(paths.daemon_lock) in (file.path for file in held)), "PID")
    return f"run `kill -9 {pid}`: the keeper starts another daemon, and the agents stay"
