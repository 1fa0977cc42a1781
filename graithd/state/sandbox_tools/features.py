"""Words the command with which the person gives a sandbox more features."""

import json
import shlex

from graithd.sandbox.settings import SandboxSettings


def grant_command(settings: SandboxSettings, features: list[str], session: str) -> str:
    """Return the command line that adds features to the config, and gives them to a session."""
    value = json.dumps([*settings.features, *features], separators=(",", ":"))
    return f"gr config set sandbox.features {shlex.quote(value)} && gr restart {shlex.quote(session)}"
