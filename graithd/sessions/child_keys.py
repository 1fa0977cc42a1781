"""Keeps a sandboxed session from getting an API key or a login through a session that it starts.

A parent can type into its child, and so could have the child print whatever it holds.
"""

import os
import re

from graithd.agents.adapter import SandboxHome
from graithd.sandbox.system_paths import allowed_variables
from graithd.sessions.command_line import launch_context, sandbox_home
from graithd.state.records import Record
from graithd.state.services import Notify, Services
from protocol.messages import Notice
from protocol.text import listed

_KEY_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASSW|CREDENTIAL|HEADERS|AUTH|CONFIG_CONTENT", re.IGNORECASE)


def without_withheld_keys(
    services: Services, record: Record, inherited: dict[str, str], env: dict[str, str], notify: Notify
) -> dict[str, str]:
    """Return a new agent's variables `env`, less the API keys and secrets that a sandboxed ancestor lacks.

    `notify` is told of those that are removed. `inherited` holds the variables of the launch before the
    config added any to them.
    """
    parent = services.registry.records.get(record.parent_id or "")
    while parent and parent.sandbox and record.sandbox:
        agent = services.settings.config.agents.get(parent.agent)
        theirs = _visible(services, parent, inherited | (agent.env if agent else {}))
        withheld = sorted(
            name
            for name, value in _visible(services, record, env).items()
            if _KEY_NAME.search(name) and not name.startswith("GRAITH_") and theirs.get(name) != value
        )
        if withheld:
            cause = f"{record.name} does not get {listed(withheld)}, which {parent.name} lacks"
            notify(Notice(f"{cause}: sandbox.allow_env gives a variable to both"))
            env = {name: value for name, value in env.items() if name not in withheld}
        parent = services.registry.records.get(parent.parent_id or "")
    return env


def login_beyond(services: Services, record: Record, parent: Record, env: dict[str, str]) -> str | None:
    """Describe an agent CLI's login that the sandbox of `record` would get and that of `parent` lacks.

    Return None if there is no such login.
    """
    extra = _logins(services, record, env) - _logins(services, parent, env)
    return f"your login for {record.agent}" if extra else None


def _home(services: Services, record: Record, env: dict[str, str]) -> SandboxHome:
    agent = services.settings.config.agents.get(record.agent)
    return sandbox_home(services, record, launch_context(record, env | (agent.env if agent else {})))


def _visible(services: Services, record: Record, env: dict[str, str]) -> dict[str, str]:
    """Return those variables of `env` that a session's sandbox lets its agent see."""
    assert record.sandbox
    agent = services.settings.config.agents.get(record.agent)
    patterns = [*record.sandbox.allow_env, *_home(services, record, env).variables]
    return allowed_variables(env, [*patterns, *(agent.env if agent else ())])


def _logins(services: Services, record: Record, env: dict[str, str]) -> set[str]:
    """Return the logins that a session's sandbox gets, as the paths of the person's files."""
    home = _home(services, record, env)
    shared = [*(file.source for file in home.copies.values() if file.is_login), *map(str, home.served_logins)]
    return {*filter(os.path.exists, shared)}
