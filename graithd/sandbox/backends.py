"""Chooses the backend that the settings name."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from graithd.sandbox import embedded, nono_cli, safehouse
from graithd.sandbox.grants import refusal
from graithd.sandbox.policy import Policy
from graithd.sandbox.settings import Terms


class Backend(Protocol):
    async def check(self, settings: Terms) -> None:
        """Refuse what it cannot enforce here."""

    def command(self, policy: Policy, env: dict[str, str], folder: Path) -> list[str]:
        """The words to put before a command that is run with `env`. `folder` is for its files."""


def backend_for(settings: Terms) -> Backend:
    if settings.backend == "safehouse":
        return safehouse
    if settings.command:
        return nono_cli
    return embedded


async def check_enforceable(settings: Terms, warn: Callable[[str], None]) -> None:
    backend = backend_for(settings)
    if backend is safehouse:
        await backend.check(settings)  # First, since installing it would not help on another system.
    if settings.command and not (os.path.isabs(settings.command) and os.access(settings.command, os.X_OK)):
        hint = "install it" if backend is safehouse else "install it, or remove sandbox.command"
        raise refusal(f"the sandbox runs {settings.command!r}, which is not on your PATH", hint)
    if backend is safehouse and settings.signal_mode:
        warn("safehouse has no signal_mode, so it is ignored")
    if backend is not safehouse:
        await backend.check(settings)
        for feature in settings.features:
            if feature not in (nono_cli if settings.command else embedded).FEATURES:
                warn(f"nono has no feature {feature!r}, so it is ignored")
