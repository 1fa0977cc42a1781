"""Builds the daemon's parts, starts its background jobs, and shuts it down or restarts it."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from graithd.flows.budgets import CostTracker
from graithd.flows.git_polling import poll_git_statuses
from graithd.flows.idle_timeout import IdleTimeouts
from graithd.flows.merge.check import TrialRunner
from graithd.flows.merge.conflicts import ConflictRadar
from graithd.flows.merge.queue import MergeQueue
from graithd.flows.messages.announce import announce_waiting
from graithd.flows.messages.nats_start import apply_nats_config, run_nats_exchange
from graithd.flows.notifications import run_notifications
from graithd.flows.retention import run_retention
from graithd.flows.sandbox_exits import collect_after_exits
from graithd.flows.schedules.start import LazyScheduler
from graithd.flows.status_bars import StatusBars
from graithd.keeper.link import KeeperLink
from graithd.messaging.store import MessageStore
from graithd.server.listener import SocketListener
from graithd.server.routing import ServerParts
from graithd.server.viewer_history import ViewerHistory
from graithd.sessions import setup
from graithd.sessions.first_prompt import type_waiting_prompts
from graithd.sessions.recovery import recover
from graithd.sessions.stop import interrupt_all
from graithd.state.environment import install_programs
from graithd.state.fleet import Fleet
from graithd.state.registry import Registry
from graithd.state.settings import Settings
from graithd.terminal.screen_choice import check_screen_choice, preload_screen_model, screen_factory
from protocol import __version__
from protocol.errors import GraithError
from protocol.messages.startup import StartReport, daemon_argv
from protocol.messages.terminal import Ended
from protocol.paths import Paths

log = logging.getLogger(__name__)

RESTART_PAUSE = 1.0
ExitReason = Literal["stop", "signal", "restart"]


def check(paths: Paths, config: Path) -> tuple[Settings, Registry]:
    """Load the config and the session records, and raise if they would keep a daemon from starting.

    This changes no file.
    """
    settings = Settings(config)
    check_screen_choice(settings.config.terminal.screen)
    return settings, Registry(paths.state)


class Daemon:
    """One run of the daemon, from loading its state until it stops or hands over to the next daemon."""

    def __init__(self, paths: Paths, config: Path) -> None:
        self._paths = paths
        self._config = config
        self._exit: asyncio.Future[ExitReason] = asyncio.Future()

    async def run(self, on_ready: Callable[[list[str]], None]) -> None:
        """Serve until told to exit. `on_ready` gets the start-up warnings once clients can connect."""
        settings, registry = check(self._paths, self._config)
        messages = await MessageStore.open(self._paths.messages)
        try:
            messages.retention = settings.config.messages
            messages.on_change = lambda stream: self._on_mail(registry, stream)
            self._keeper = KeeperLink(self._paths, daemon_argv(sys.executable, str(self._paths.data)))
            viewers = ViewerHistory(registry)
            fleet = Fleet(self._paths, settings, registry, self._keeper, messages, lambda: viewers.colors)
            await self._serve(fleet, viewers, on_ready)
        finally:
            await messages.close()

    async def _serve(
        self, fleet: Fleet, viewers: ViewerHistory, on_ready: Callable[[list[str]], None]
    ) -> None:
        bars, radar, scheduling = StatusBars(fleet), ConflictRadar(fleet), LazyScheduler(fleet)
        with contextlib.suppress(OSError):  # A full disk must not keep the daemon from starting.
            install_programs(fleet.paths)
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, lambda: self._request_exit("signal"))
        await fleet.keeper.open()
        trials = TrialRunner(fleet)
        queue = MergeQueue(fleet, trials)
        listener = SocketListener(ServerParts(fleet, viewers, bars, self, radar, scheduling, trials, queue))
        await recover(fleet)
        warnings = (
            fleet.settings.warnings + queue.warnings + scheduling.resume() + await apply_nats_config(fleet)
        )
        if fleet.running():
            # Their hooks wait for a daemon that is absent, but soon give up on one that stalls in an import.
            screen_factory(fleet.settings.config.terminal.screen)
        await listener.open()
        flows = (
            run_retention,
            announce_waiting,
            run_notifications,
            run_nats_exchange,
            type_waiting_prompts,
            poll_git_statuses,
            collect_after_exits,
        )
        background_jobs: list[Callable[[], Awaitable[None]]] = [
            *(listener.reopen_lost_socket, listener.serve_fifos, bars.run, fleet.shared_files.run),
            *(CostTracker(fleet).run, IdleTimeouts(fleet).run, radar.run, scheduling.run, queue.run),
            *(partial(flow, fleet) for flow in flows),
        ]
        tasks = [asyncio.create_task(_keep_running(job)) for job in background_jobs]
        log.info("daemon started", extra={"pid": os.getpid(), "version": __version__})
        for warning in warnings:
            log.warning(warning)
        on_ready(warnings)
        preload_screen_model(fleet.settings.config.terminal.screen)

        reason = await self._exit
        log.info("daemon leaving", extra={"reason": reason})
        for task in tasks:
            task.cancel()
        for session in fleet.sessions.values():
            session.is_tearing_down = False
        queue.stop(hand_over=reason == "restart")
        await asyncio.gather(listener.close(), setup.hand_over(fleet))
        await queue.finish()
        await scheduling.finish()
        await setup.hand_over(fleet)  # A request may have begun a setup while the listener closed.
        if reason == "restart":
            await fleet.registry.flush()
            await fleet.keeper.hand_over()
            return
        try:
            await interrupt_all(fleet, by_signal=reason == "signal")
        finally:
            for session in fleet.sessions.values():
                if session.viewers:
                    session.console.send_to_viewers(Ended("daemon_stopped"))
            await fleet.keeper.quit()

    def stop(self) -> None:
        self._request_exit("stop")

    async def restart(self, python: str) -> list[str]:
        """Check that a new daemon can start under the interpreter `python`, and begin to exit.

        The keeper then starts the new daemon. Return the warnings that the check gave.
        """
        argv = daemon_argv(python, str(self._paths.data))
        pipe = asyncio.subprocess.PIPE
        check_process = await asyncio.create_subprocess_exec(*argv, "--check", stdout=pipe, stderr=pipe)
        output, errors = await check_process.communicate()
        hint = "the running daemon carries on"
        try:
            report = msgspec.json.decode(output, type=StartReport)
        except msgspec.DecodeError:
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise GraithError("daemon_start", f"the new code does not start ({cause})", hint) from None
        if report.error:
            raise GraithError(report.error.exception().code, str(report.error.exception()), hint)
        self._keeper.set_restart_command(argv)
        self._request_exit("restart")
        return report.warnings

    def _request_exit(self, reason: ExitReason) -> None:
        if not self._exit.done():
            self._exit.set_result(reason)

    @staticmethod
    def _on_mail(registry: Registry, stream: str) -> None:
        """Mark a session as changed when its inbox changes, since clients show its unread count."""
        if (owner := stream.partition(":")[2]) in registry.records:
            registry.changed(owner)


async def _keep_running(job: Callable[[], Awaitable[None]]) -> None:
    """Run a background job again whenever it ends.

    An error that one session causes must not end budgets or notifications for all of them.
    """
    while True:
        try:
            await job()
        except Exception:
            log.exception("a background task failed")
        await asyncio.sleep(RESTART_PAUSE)
