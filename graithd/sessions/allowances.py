"""Works out a session's sandbox settings from the config and from what `gr sandbox allow` has stored."""

import os
from collections.abc import Callable

from graithd.sandbox.agent_folders import narrow_write_grants
from graithd.sandbox.grants import covering_grant
from graithd.sandbox.settings import SandboxSettings, sandbox_settings_for
from graithd.state.records import Record
from graithd.state.repo_allowances import read_repo_allowances
from graithd.state.services import Services
from graithd.structs import replace
from protocol.config.schema import SandboxConfig
from protocol.messages.sandbox import Allowance
from protocol.paths import tilde


def current_settings(
    services: Services,
    record: Record,
    env: dict[str, str],
    warn: Callable[[str], None],
    own: SandboxConfig | None = None,
) -> SandboxSettings:
    """Return the settings that a session's sandbox would be launched with now.

    They are the config's, plus what `gr sandbox allow` has stored for the session and its repository. `own`
    replaces the agent's `[agents.NAME.sandbox]` table.
    """
    config = services.settings.for_sandbox()
    own = own or config.agents[record.agent].sandbox
    settings = sandbox_settings_for(config, own, env, warn, allowed_for_writing(services))
    repo = record.workspace.repo
    of_repo = read_repo_allowances(services.paths).get(repo.path, []) if repo else []
    for allowance in of_repo + record.allowances:
        path = allowance.target
        # A stored path had no link in it, so an agent may have made one that is there now.
        if allowance.kind != "host" and not (os.path.exists(path) and os.path.realpath(path) == path):
            warn(f"{tilde(path)} is gone or has become a link, so it is not allowed: see `gr sandbox list`")
        else:
            settings = widened(settings, allowance, env)
    return settings


def widened(settings: SandboxSettings, allowance: Allowance, env: dict[str, str]) -> SandboxSettings:
    """Return sandbox settings that also allow one more path or host.

    A host is added only to an existing list of hosts. A path to write is checked by `narrow_write_grants`,
    which can refuse it.
    """
    target = allowance.target
    if allowance.kind == "host":
        is_new = settings.domains and target not in settings.domains
        return replace(settings, domains=[*settings.domains, target]) if is_new else settings
    if allowance.alias and os.path.realpath(allowance.alias) == target:
        settings = replace(settings, aliases=[*settings.aliases, allowance.alias])
    if covering_grant(settings.write, target):
        return settings
    if allowance.kind == "read":
        return replace(settings, read=list(dict.fromkeys([*settings.read, target])))
    granted = narrow_write_grants([target], env, "the allowance")
    read = [path for path in settings.read if path not in granted]
    return replace(settings, read=read, write=settings.write + granted)


def allowed_for_writing(services: Services) -> list[str]:
    """Return the paths that `gr sandbox allow --write` has stored for any session or repository."""
    lists = [
        *read_repo_allowances(services.paths).values(),
        *(record.allowances for record in services.registry.records.values()),
    ]
    return [each.target for allowances in lists for each in allowances if each.kind == "write"]
