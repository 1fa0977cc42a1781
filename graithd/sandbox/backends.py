"""Chooses the backend that the terms name."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from graithd.sandbox import embedded, nono_cli, safehouse
from graithd.sandbox.grants import refusal
from graithd.sandbox.policy import Policy
from graithd.sandbox.settings import Terms


class Backend(Protocol):
    async def check(self, terms: Terms) -> None:
        """Refuse what it cannot enforce here."""

    def command(self, policy: Policy, env: dict[str, str], folder: Path) -> list[str]:
        """The words to put before a command that is run with `env`. `folder` is for its files."""


def backend_for(terms: Terms) -> Backend:
    if terms.backend == "safehouse":
        return safehouse
    if terms.command:
        return nono_cli
    return embedded


async def check_enforceable(terms: Terms, warn: Callable[[str], None]) -> None:
    backend = backend_for(terms)
    if backend is safehouse:
        await backend.check(terms)  # First, since installing it would not help on another system.
    if terms.command and not (os.path.isabs(terms.command) and os.access(terms.command, os.X_OK)):
        hint = "install it" if backend is safehouse else "install it, or remove sandbox.command"
        raise refusal(f"the sandbox runs {terms.command!r}, which is not on your PATH", hint)
    if backend is safehouse and terms.signal_mode:
        warn("safehouse has no signal_mode, so it is ignored")
    if backend is not safehouse:
        await backend.check(terms)
        for feature in terms.features:
            if feature not in (nono_cli if terms.command else embedded).FEATURES:
                warn(f"nono has no feature {feature!r}, so it is ignored")
