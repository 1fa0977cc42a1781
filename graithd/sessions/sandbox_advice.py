"""Tells the person what a new session's sandbox lacks that it is likely to need, and how to grant it."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from graithd.agents.catalog import adapter_for
from graithd.agents.launch import is_shell
from graithd.sandbox.grants import covering_grant
from graithd.sandbox.system_paths import allowed_variables
from graithd.state.records import Record
from graithd.state.services import Services
from graithd.workspaces.repo_config import read_trusted_config
from protocol.config.schema import SandboxConfig
from protocol.errors import GraithError
from protocol.paths import tilde
from protocol.text import listed

_DOCKER = re.compile(r"(?<![\w./-])docker(-compose)?\s")


def sandbox_advice(services: Services, record: Record, env: dict[str, str]) -> Iterator[str]:
    """Yield a line for each thing that would have worked without the session's sandbox, and now will not."""
    if record.sandbox and not record.parent_id:
        yield from _for_own_agent(services, record, env)
        yield from _for_docker(services, record)


def _for_own_agent(services: Services, record: Record, env: dict[str, str]) -> Iterator[str]:
    """Name the keys and settings that an agent with no adapter lacks, until it has a sandbox table."""
    assert record.sandbox
    name, settings, home = record.agent, record.sandbox, Path.home()
    agent = services.settings.for_sandbox().agents[name]
    if adapter_for(name, agent) or is_shell(agent) or agent.sandbox != SandboxConfig():
        return
    passed = allowed_variables(env, [*settings.allow_env, *agent.env])
    if keys := sorted(each for each in env if each.endswith("_API_KEY") and each not in passed):
        yield f"{name}'s sandbox lacks {listed(keys)}: list what it needs in agents.{name}.sandbox.allow_env"
    candidates = [*home.glob(".*"), *Path(env.get("XDG_CONFIG_HOME") or home / ".config").glob("*")]
    own = [each for each in candidates if each.name.lstrip(".").partition(".")[0] == name]
    if paths := sorted(
        tilde(each) for each in own if not covering_grant(settings.read + settings.write, each.resolve())
    ):
        keys_to_set = f"agents.{name}.sandbox.read_dirs or write_dirs"
        yield f"{name}'s sandbox lacks {listed(paths)}: list what it needs in {keys_to_set}"


def _for_docker(services: Services, record: Record) -> Iterator[str]:
    assert record.sandbox
    repo = record.workspace.repo
    if "docker" in record.sandbox.features or not (repo and record.workspace.has_own_worktree):
        return
    with contextlib.suppress(GraithError, OSError):  # An untrusted or unreadable file is not run.
        config = read_trusted_config(services.paths, repo)
        scripts = {"setup": config.setup, "check": config.check, "teardown": config.teardown}
        if names := [name for name, script in scripts.items() if _DOCKER.search(script)]:
            yield (
                f"a sandbox cannot reach Docker, which is in this repository's {listed(names)}:"
                ' add "docker" to sandbox.features, which lets agents do all that Docker can'
            )
