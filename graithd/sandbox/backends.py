"""Chooses the sandbox backend, and checks that it can enforce the settings on this machine."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from graithd.sandbox import embedded, launcher, nono_cli, safehouse
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.level import namespace_shortfall
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.settings import SandboxSettings


class Backend(Protocol):
    """The functions that the module of each sandbox backend provides."""

    async def check(self, settings: SandboxSettings) -> None:
        """Raise an error if the backend cannot enforce these settings on this machine."""

    def command(self, policy: SandboxPolicy, env: dict[str, str], folder: Path) -> list[str]:
        """Return the argv prefix that confines a command with these variables. Files may go in `folder`."""


def backend_for(settings: SandboxSettings) -> Backend:
    if settings.backend == "safehouse":
        return safehouse
    if settings.command:
        return nono_cli
    return embedded


async def check_enforceable(settings: SandboxSettings, warn: Callable[[str], None]) -> None:
    """Raise an error if the sandbox settings cannot be enforced here, and warn of any that are ignored."""
    backend = backend_for(settings)
    if backend is safehouse:
        # This comes first, since installing safehouse would not help on another system.
        await backend.check(settings)
    if settings.command and not (os.path.isabs(settings.command) and os.access(settings.command, os.X_OK)):
        hint = "install it" if backend is safehouse else "install it, or remove sandbox.command"
        raise sandbox_error(f"the sandbox runs {settings.command!r}, which is not on your PATH", hint)
    _check_limits(settings)
    if backend is safehouse and settings.signal_mode:
        warn("safehouse has no signal_mode, so it is ignored")
    if backend is not safehouse:
        await backend.check(settings)
        for feature in settings.features:
            if feature not in (nono_cli if settings.command else embedded).FEATURES:
                warn(f"nono has no feature {feature!r}, so it is ignored")
    if backend is embedded and 0 < launcher.landlock_abi() < launcher.SOCKET_ABI:
        for feature in embedded.socket_features(settings) if namespace_shortfall(settings) else ():
            warn(
                f"with no namespaces here, the feature {feature} opens every Unix socket, which is a way out"
            )


def _check_limits(settings: SandboxSettings) -> None:
    if settings.memory_limit_mb and (settings.command or sys.platform != "linux"):
        raise sandbox_error(
            "only the embedded nono on Linux can limit memory", "remove sandbox.memory_limit_mb"
        )
    if settings.process_limit and (shortfall := namespace_shortfall(settings)):
        raise sandbox_error(
            f"a limit on processes takes namespaces, and {shortfall.reason}", "remove sandbox.process_limit"
        )
    if settings.process_limit and os.getuid() == 0:
        raise sandbox_error("Linux does not limit root's processes", "remove sandbox.process_limit")
