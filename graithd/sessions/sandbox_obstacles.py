"""Finds the obstacles for which a new session runs without a sandbox, unless the config insists on one.

No sandboxed agent may be able to bring one of them about, or it could free the sessions that come after it.
Whatever else is wrong with a sandbox, such as its config, refuses the session.
"""

from collections.abc import Callable

import psutil

from graithd.agents.adapter import LaunchContext
from graithd.agents.catalog import adapter_for
from graithd.sandbox.backends import check_enforceable
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.machine import SandboxObstacle, machine_obstacle
from graithd.sandbox.self_test import self_test_failure
from graithd.sandbox.settings import SandboxSettings
from graithd.state import in_place
from graithd.state.records import Record
from graithd.state.services import Services
from protocol.config.schema import Config


def login_obstacle(config: Config, agent: str, env: dict[str, str]) -> SandboxObstacle | None:
    """Return why a sandbox could not reach an agent's login, or None if it could."""
    settings = config.agents[agent]
    adapter = adapter_for(agent, settings)
    login = adapter.unreachable_login(LaunchContext("", "", env | settings.env)) if adapter else None
    return SandboxObstacle(login.reason, login.way_on) if login else None


async def find_obstacle(
    services: Services,
    record: Record,
    settings: SandboxSettings,
    is_needed: bool,
    warn: Callable[[str], None],
) -> SandboxObstacle | None:
    """Return why this machine or a session's folder allows no sandbox, or None if one would work.

    Raise an error if the settings are at fault. `is_needed` says that the session cannot go without one.
    """
    if obstacle := machine_obstacle(settings, services.protected_paths):
        return obstacle
    await check_enforceable(settings, warn)
    if reason := in_place.obstacle(services.protected_paths, settings, record.workspace):
        return SandboxObstacle(reason, "leave out --in-place")
    # A backend's CLI takes long to start, and says for itself at the launch why it cannot run.
    if (is_needed and settings.command) or not (
        failure := await self_test_failure(settings, services.paths.data)
    ):
        return None
    if _sandboxed_since_boot(services):
        # An agent could have failed the trial, by using up the processes or the namespaces that it takes.
        cause = f"the sandbox has worked on this machine, but now {failure}"
        raise sandbox_error(cause, "try again, or see `gr doctor`")
    return SandboxObstacle(failure, "see `gr doctor`")


def _sandboxed_since_boot(services: Services) -> list[Record]:
    """Return the sandboxed sessions that could have left a process running, deleted ones included."""
    boot = psutil.boot_time()
    return [
        each
        for each in services.registry.records.values()
        if each.sandbox and max(each.created_at.timestamp(), each.launch.started if each.launch else 0) > boot
    ]
