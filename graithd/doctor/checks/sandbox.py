"""Checks that each agent's sandbox can be enforced here, and reports what this kernel leaves open."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from graithd.agents.launch import installed_agents
from graithd.doctor.context import DoctorContext, DoctorResult
from graithd.sandbox import embedded, launcher
from graithd.sandbox.backends import check_enforceable
from graithd.sandbox.kernel import seccomp
from graithd.sandbox.level import can_supervise, level_of, namespace_shortfall
from graithd.sandbox.machine import SandboxObstacle, machine_obstacle
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.self_test import self_test_failure
from graithd.sandbox.settings import SandboxSettings, sandbox_settings_for
from graithd.sessions.sandbox_obstacles import login_obstacle
from graithd.state.settings import Settings
from protocol.config.defaults import SHELL
from protocol.config.load import load_config
from protocol.config.sandbox_mode import check_limits_hold, sandbox_mode
from protocol.config.schema import SandboxConfig
from protocol.errors import GraithError


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    try:
        load_config(context.config_path)
    except GraithError:
        yield DoctorResult(
            "warning", "not checked, since the config does not load", "see the config's finding"
        )
        return
    agents_of: dict[DoctorResult, list[str]] = {}
    config = context.config
    installed = installed_agents(config, dict(os.environ))
    in_use = [
        name for name, agent in config.agents.items() if name in installed or agent.sandbox != SandboxConfig()
    ]
    for name in in_use:
        for found in _check_agent(context, name):
            agents_of.setdefault(found, []).append(name)
    for found, names in agents_of.items():
        is_of_all = {*names, SHELL} >= {*in_use}
        for_agents = "" if is_of_all else f" (for {', '.join(names)})"
        yield found._replace(message=found.message + for_agents)
    if not agents_of:
        fix = "to turn it on, remove what turns it off with `gr config edit`"
        yield DoctorResult("ok", f"off, so new sessions have all your rights; {fix}")
    elif sys.platform == "darwin":
        gap = "with no limit on the network, macOS lets an agent out through a Unix socket, such as Docker's"
        yield DoctorResult("warning", gap, "set sandbox.network.allow_domains, if you have not")


def _check_agent(context: DoctorContext, name: str) -> Iterator[DoctorResult]:
    config, warnings = context.config, list[str]()
    mode, env = sandbox_mode(config, name), dict(os.environ)
    try:
        check_limits_hold(config, name)
        if mode in ("off", "exempt"):
            return
        Settings(context.config_path).for_sandbox()
        settings = sandbox_settings_for(config, config.agents[name].sandbox, env, warnings.append)
        protected = ProtectedPaths(context.paths, context.config_path)
        protected.check(settings, [], has_mounts=not namespace_shortfall(settings))
        obstacle = machine_obstacle(settings, protected) or _try_backend(context, settings, warnings.append)
        if obstacle and mode == "required":
            yield DoctorResult("failure", *obstacle)
        elif obstacle := obstacle or (login_obstacle(config, name, env) if mode == "default" else None):
            yield DoctorResult("warning", f"off, since {obstacle.reason}", obstacle.remedy)
        else:
            backend = settings.command or "the embedded nono"
            yield DoctorResult("ok", f"on, through {backend}, which confined a trial command")
            if sys.platform == "linux":
                yield from _check_level(settings, launcher.landlock_abi())
    except GraithError as error:
        yield DoctorResult("failure", error.message, error.hint or "fix it with `gr config edit`")
    yield from (DoctorResult("warning", warning, "take it out with `gr config edit`") for warning in warnings)


def _try_backend(
    context: DoctorContext, settings: SandboxSettings, warn: Callable[[str], None]
) -> SandboxObstacle | None:
    asyncio.run(check_enforceable(settings, warn))
    parent = context.paths.data if context.paths.data.is_dir() else Path.home()
    failure = asyncio.run(self_test_failure(settings, parent))
    return SandboxObstacle(failure, "look for what forbids Landlock or seccomp here") if failure else None


def _check_level(settings: SandboxSettings, abi: int) -> Iterator[DoctorResult]:
    """Report whether the sandbox is `full` or `partial`, what it leaves open, and how to close that."""
    no_namespaces, shortfalls = namespace_shortfall(settings), level_of(settings).shortfalls
    for shortfall in shortfalls:
        message = f"partial: {shortfall.reason}"
        if shortfall == no_namespaces:
            message += f". An agent can {'; '.join(_left_open(settings, abi))}"
        yield DoctorResult("warning", message, f"for a full sandbox, {shortfall.remedy}")
    if not shortfalls:
        yield DoctorResult("ok", "full: an agent sees only its granted paths and its own processes")
    # Abstract sockets have no path. Only Landlock, a network namespace or a supervisor can hide them.
    is_open = not (no_namespaces or settings.block or settings.domains) and abi < launcher.SIGNAL_ABI
    if is_open and not can_supervise():
        gap = f"this kernel (Landlock ABI {abi}) lets an agent reach abstract Unix sockets, such as X11's"
        yield DoctorResult("warning", gap, "set sandbox.network.allow_domains, or upgrade to Linux 6.12")


def _left_open(settings: SandboxSettings, abi: int) -> list[str]:
    if not settings.command:
        return seccomp.left_open(abi, unix_sockets_refused=not embedded.socket_features(settings))
    return [
        "change the mode and times of your files, and the limits of your other processes",
        *(["signal your other processes"] if abi < launcher.SIGNAL_ABI else []),
        "perhaps get out through a Unix socket, such as Docker's, tmux's or D-Bus's",
    ]
