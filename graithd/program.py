"""Runs the `graithd` process: parses its arguments, takes its lock and starts the event loop.

The lock is taken before the rest of the daemon is imported, so losing a race to start is cheap.
"""

import argparse
import contextlib
import fcntl
import gc
import os
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from protocol import __version__
from protocol.environment import without_markers
from protocol.errors import GraithError, from_os_error
from protocol.messages import Error
from protocol.messages.startup import StartReport
from protocol.paths import Paths, default_config, is_locked


def run() -> int:
    parser = argparse.ArgumentParser("graithd", description="graith's daemon. `gr` starts it when needed.")
    parser.add_argument("--version", action="version", version=f"graithd {__version__}")
    parser.add_argument("--config", type=Path, help="the config file")
    parser.add_argument("--data-dir", type=Path, help="where the state is kept")
    parser.add_argument(
        "--detach", action="store_true", help="go to the background; report the start as JSON"
    )
    parser.add_argument("--check", action="store_true", help="only report, as JSON, whether it could start")
    options = parser.parse_args()
    if options.detach and os.fork():
        return 0
    report = _report_as_json if options.detach or options.check else _report_as_text
    try:
        paths = Paths(options.data_dir)
        config = _choose_config(paths, options.config)
        if options.check:
            from graithd.daemon import check

            report(StartReport(warnings=check(paths, config)[0].warnings))
        elif _take_lock(paths):
            _serve(paths, config, report)
        else:
            report(StartReport(busy=True))
    except (GraithError, OSError) as error:
        report(StartReport(error=Error.of(from_os_error(error) if isinstance(error, OSError) else error)))
        return 1
    return 0


def _choose_config(paths: Paths, given: Path | None) -> Path:
    """Return the path of the config file: `given`, or else the default.

    If no path is given and a keeper is running, this is a restart, and the last daemon's file is used.
    """
    if not given and is_locked(paths.keeper_lock):
        with contextlib.suppress(OSError):
            return paths.config_choice.readlink()
    return Path(os.path.abspath(given or default_config()))


def _take_lock(paths: Paths) -> bool:
    paths.make_run_dir()
    # The lock is held until the process ends.
    lock = os.open(paths.daemon_lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _serve(paths: Paths, config: Path, report: Callable[[StartReport], None]) -> None:
    gc.disable()  # Collection is off until the daemon is up: during imports it costs a sixth of the start.
    import logging

    import uvloop

    from graithd.daemon import Daemon
    from graithd.logs import log_to

    _detach_from_caller()
    log_to(paths.log)
    if not (paths.config_choice.is_symlink() and paths.config_choice.readlink() == config):
        paths.config_choice.unlink(missing_ok=True)
        paths.config_choice.symlink_to(config)

    def on_ready(warnings: list[str]) -> None:
        report(StartReport(warnings=warnings))
        gc.enable()

    async def run_daemon() -> None:
        await Daemon(paths, config).run(on_ready)

    try:
        # `asyncio.run` would cancel, and wait for, whatever is still running when the daemon leaves.
        uvloop.new_event_loop().run_until_complete(run_daemon())
    except Exception as error:
        logging.error("daemon failed: %s", error, exc_info=not isinstance(error, GraithError))
        raise


def _detach_from_caller() -> None:
    """Make the daemon independent of the shell that started it.

    This moves to `/`, removes the variables of any enclosing session, makes SIGHUP harmless, and sets the
    limit on open files.
    """
    os.chdir("/")
    for name in os.environ.keys() - without_markers(os.environ).keys():
        del os.environ[name]
    signal.signal(signal.SIGHUP, lambda *_: None)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Each session takes two descriptors. macOS refuses more than 10240, whatever its hard limit says.
    wanted = 10240 if sys.platform == "darwin" else 65536
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (wanted if hard_limit < 0 else min(wanted, hard_limit), hard_limit)
    )


def _report_as_json(report: StartReport) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, msgspec.json.encode(report) + b"\n")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The client reads until stdout closes.


def _report_as_text(report: StartReport) -> None:
    problems = ["another daemon is running", *report.warnings] if report.busy else report.warnings
    with contextlib.suppress(OSError):
        for problem in [report.error.exception()] if report.error else problems:
            print(f"graithd: {problem}", file=sys.stderr)
