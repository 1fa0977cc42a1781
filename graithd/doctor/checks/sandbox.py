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
from graithd.sandbox.policy import SandboxPolicy, existing_paths
from graithd.sandbox.protected_paths import CODE_PATHS, ProtectedPaths
from graithd.sandbox.settings import SandboxSettings, sandbox_settings_for
from graithd.sandbox.system_paths import DEVICES, SYSTEM_PATHS
from graithd.state.settings import Settings
from protocol.config.load import load_config
from protocol.errors import GraithError

_GAPS = (
    (launcher.NETWORK_ABI, "6.7", "cannot limit the network"),
    (launcher.SIGNAL_ABI, "6.12", "lets an agent signal your other processes"),
    (
        launcher.SOCKET_ABI,
        "7.1",
        "lets an agent out through a Unix socket, such as Docker's, tmux's or D-Bus's",
    ),
)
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
    elif sys.platform == "linux" and (abi := launcher.landlock_abi()) > 0:
        for needed, release, gap in _GAPS:
            if abi < needed:
                yield DoctorResult(
                    "warning", f"this kernel (Landlock ABI {abi}) {gap}", f"upgrade to Linux {release}"
                )


def _check_agent(context: DoctorContext, name: str) -> Iterator[DoctorResult]:
    config, warnings = context.config, list[str]()
    try:
        if settings := sandbox_settings_for(
            config, config.agents[name].sandbox, dict(os.environ), warnings.append
        ):
            Settings(context.config_path).for_sandbox()
            asyncio.run(check_enforceable(settings, warnings.append))
            ProtectedPaths(context.paths, context.config_path).check(settings, [])
            yield _run_trial_command(settings.backend, settings.command)
    except GraithError as error:
        yield DoctorResult("failure", error.message, error.hint or "fix it with `gr config edit`")
    yield from (DoctorResult("warning", warning, "take it out with `gr config edit`") for warning in warnings)


@functools.cache
def _run_trial_command(backend: str, command: str) -> DoctorResult:
    """Run a command in the sandbox, since a container can forbid features that the kernel has."""
    settings = SandboxSettings(backend=backend, command=command)
    policy = SandboxPolicy(settings, existing_paths(SYSTEM_PATHS + CODE_PATHS), existing_paths(DEVICES), [])
    with tempfile.TemporaryDirectory() as folder:
        output_of(*backend_for(settings).command(policy, {}, Path(folder)), "/bin/sh", "-c", ":")
    return DoctorResult("ok", f"on, through {command or 'the embedded nono'}, and a trial command ran in it")
