"""Checks that each agent's sandbox can be enforced here, and reports what this kernel leaves open."""

import asyncio
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.commands import output_of
from graithd.doctor.context import DoctorContext, DoctorResult
from graithd.sandbox import embedded, launcher
from graithd.sandbox.backends import backend_for, check_enforceable
from graithd.sandbox.kernel import seccomp
from graithd.sandbox.level import level_of, namespace_shortfall
from graithd.sandbox.policy import SandboxPolicy, existing_paths
from graithd.sandbox.protected_paths import CODE_PATHS, ProtectedPaths
from graithd.sandbox.settings import SandboxSettings, sandbox_settings_for
from graithd.sandbox.system_paths import DEVICES, SYSTEM_PATHS
from graithd.state.settings import Settings
from protocol.config.load import load_config
from protocol.errors import GraithError

_TURN_ON = 'set sandbox.backend = "nono" and sandbox.enabled = true'


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    try:
        load_config(context.config_path)
    except GraithError:
        yield DoctorResult(
            "warning", "not checked, since the config does not load", "see the config's finding"
        )
        return
    agents_of: dict[DoctorResult, list[str]] = {}
    for name in context.config.agents:
        for found in _check_agent(context, name):
            agents_of.setdefault(found, []).append(name)
    for found, names in agents_of.items():
        for_agents = "" if len(names) == len(context.config.agents) else f" (for {', '.join(names)})"
        yield found._replace(message=found.message + for_agents)
    if not agents_of:
        try:
            asyncio.run(embedded.check(SandboxSettings(backend="nono")))
            yield DoctorResult("ok", f"off, so agents have all your rights; to turn it on, {_TURN_ON}")
        except GraithError as error:
            yield DoctorResult(
                "warning", f"off, and it could not be turned on as it is: {error.message}", error.hint
            )
    elif sys.platform == "darwin":
        gap = "with no limit on the network, macOS lets an agent out through a Unix socket, such as Docker's"
        yield DoctorResult("warning", gap, "set sandbox.network.allow_domains, if you have not")


def _check_agent(context: DoctorContext, name: str) -> Iterator[DoctorResult]:
    config, warnings = context.config, list[str]()
    try:
        if settings := sandbox_settings_for(
            config, config.agents[name].sandbox, dict(os.environ), warnings.append
        ):
            Settings(context.config_path).for_sandbox()
            asyncio.run(check_enforceable(settings, warnings.append))
            has_mounts = not namespace_shortfall(settings)
            ProtectedPaths(context.paths, context.config_path).check(settings, [], has_mounts)
            yield _run_trial_command(settings.backend, settings.command)
            if sys.platform == "linux":
                yield from _check_level(settings, launcher.landlock_abi())
    except GraithError as error:
        yield DoctorResult("failure", error.message, error.hint or "fix it with `gr config edit`")
    yield from (DoctorResult("warning", warning, "take it out with `gr config edit`") for warning in warnings)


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
    # Abstract sockets have no path. Only a network namespace or Landlock can keep them out of reach.
    if not (no_namespaces or settings.block or settings.domains) and abi < launcher.SIGNAL_ABI:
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


@functools.cache
def _run_trial_command(backend: str, command: str) -> DoctorResult:
    """Run a command in the sandbox, since a container can forbid features that the kernel has."""
    settings = SandboxSettings(backend=backend, command=command)
    policy = SandboxPolicy(settings, existing_paths(SYSTEM_PATHS + CODE_PATHS), existing_paths(DEVICES), [])
    policy = policy._replace(namespaces=not namespace_shortfall(settings), aliases=[*SYSTEM_PATHS])
    with tempfile.TemporaryDirectory() as folder:
        output_of(*backend_for(settings).command(policy, {}, Path(folder)), "/bin/sh", "-c", ":")
    return DoctorResult("ok", f"on, through {command or 'the embedded nono'}, and a trial command ran in it")
