"""Handles the requests of `gr daemon`: status, stop, restart and reload."""

import logging
import os

from graithd.flows.messages.nats_start import apply_nats_config
from graithd.flows.retention import remove_expired
from graithd.server.authority import ANYONE, PERSON
from graithd.server.routing import Call, handles
from protocol import __version__
from protocol.errors import GraithError
from protocol.messages import Done, Notice
from protocol.messages.daemon import DaemonStatus, GetDaemonStatus, ReloadConfig, RestartDaemon, StopDaemon

log = logging.getLogger(__name__)


@handles(GetDaemonStatus, ANYONE)
async def get_status(call: Call, request: GetDaemonStatus) -> DaemonStatus:
    return DaemonStatus(True, os.getpid(), call.fleet.keeper.pid, __version__, str(call.fleet.paths.socket))


@handles(StopDaemon, PERSON)
async def stop(call: Call, request: StopDaemon) -> Done:
    call.lifecycle.stop()
    return Done()


@handles(RestartDaemon, PERSON)
async def restart(call: Call, request: RestartDaemon) -> Done:
    for warning in await call.lifecycle.restart(request.python):
        call.peer.send(Notice(warning))
    return Done()


@handles(ReloadConfig, PERSON)
async def reload(call: Call, request: ReloadConfig) -> Done:
    try:
        call.fleet.settings.reload()
    except GraithError as error:
        raise GraithError(error.code, str(error), "the old config stays in force") from None
    log.info("config reloaded")
    for warning in call.fleet.settings.warnings + await apply_nats_config(call.fleet):
        call.peer.send(Notice(warning))
    for record in call.fleet.registry.undeleted():  # A session's cost or idle timeout may have changed.
        call.fleet.registry.changed(record.id)
    await remove_expired(call.fleet)
    return Done()
