"""Finds the obstacles for which a new session runs without a sandbox, unless the config insists on one.

No sandboxed agent may be able to bring one of them about, or it could free the sessions that come after it.
Whatever else is wrong with a sandbox, such as its config, refuses the session.
"""

import os
from collections.abc import Callable
from pathlib import Path

import psutil

from graithd.agents.adapter import LaunchContext
from graithd.agents.catalog import adapter_for
from graithd.sandbox.backends import check_enforceable
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.level import forget_self_test, namespace_shortfall
from graithd.sandbox.machine import SandboxObstacle, machine_obstacle
from graithd.sandbox.self_test import self_test_failure
from graithd.sandbox.settings import SandboxSettings
from graithd.state import in_place
from graithd.state.records import Record
from graithd.state.services import Services
from protocol.config.defaults import AGENTS, SHELL
from protocol.config.schema import Config, SandboxConfig
from protocol.paths import tilde


def login_obstacle(
    config: Config, agent: str, env: dict[str, str], model: str = ""
) -> SandboxObstacle | None:
    """Return why a sandbox could not reach an agent's login, or None if it could."""
    settings = config.agents[agent]
    adapter = adapter_for(agent, settings)
    is_shipped = agent in AGENTS and agent != SHELL and settings.command == AGENTS[agent].command
    if is_shipped and not adapter and settings.sandbox == SandboxConfig():
        remedy = f"list that folder in agents.{agent}.sandbox.write_dirs"
        return SandboxObstacle(f"graith does not know where {agent} keeps its login", remedy)
    context = LaunchContext(
        "", "", env | settings.env, model=model, args=settings.args, builtin=lambda: config.builtin
    )
    login = adapter.unreachable_login(context) if adapter else None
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
    _check_namespaces_remain(services, settings)
    if obstacle := machine_obstacle(settings, services.protected_paths) or _of_shared(services, record):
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


def _of_shared(services: Services, record: Record) -> SandboxObstacle | None:
    """Return why a sandbox may not read the person's own checkout, which a session is to share."""
    workspace = record.workspace
    if workspace.kind != "shared" or Path(workspace.path).is_relative_to(services.paths.data):
        return None
    if secret := services.protected_paths.exposed_by(os.path.realpath(workspace.path)):
        reason = f"--share-worktree opens {tilde(workspace.path)}, which would expose {tilde(secret.path)}"
        return SandboxObstacle(reason, "share a session that has a worktree")
    return None


def _check_namespaces_remain(services: Services, settings: SandboxSettings) -> None:
    """Refuse to go on without namespaces if they have worked since the boot, and no setting forbids them."""
    shortfall = namespace_shortfall(settings)
    launches = (each.launch for each in _sandboxed_since_boot(services) if each.launch)
    if shortfall and shortfall.is_unexplained and any(each.sandbox_level == "full" for each in launches):
        forget_self_test()
        cause = f"a full sandbox has worked on this machine, but now {shortfall.reason}"
        raise sandbox_error(cause, "try again, or see `gr doctor`")


def _sandboxed_since_boot(services: Services) -> list[Record]:
    """Return the sandboxed sessions that could have left a process running, deleted ones included."""
    boot = psutil.boot_time()
    return [
        each
        for each in services.registry.records.values()
        if each.sandbox and max(each.created_at.timestamp(), each.launch.started if each.launch else 0) > boot
    ]
