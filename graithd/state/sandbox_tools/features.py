"""Words the command with which the person gives a sandbox more features or variables."""

import json
import shlex

from graithd.sandbox.settings import SandboxSettings


def grant_command(settings: SandboxSettings, features: list[str], session: str) -> str:
    """Return the command line that adds features to the config, and gives them to a session."""
    return _setting_command("features", [*settings.features, *features], session)


def allow_env_command(settings: SandboxSettings, names: list[str], session: str) -> str:
    """Return the command line that lets sandboxes have more variables, and gives them to a session."""
    return _setting_command("allow_env", [*settings.allow_env, *names], session)


def _setting_command(key: str, values: list[str], session: str) -> str:
    value = json.dumps(values, separators=(",", ":"))
    return f"gr config set sandbox.{key} {shlex.quote(value)} && gr restart {shlex.quote(session)}"
