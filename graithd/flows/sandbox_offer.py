"""Offers, once, to turn the sandbox on in the person's config."""

import tomllib

from graithd.agents.catalog import adapter_for
from graithd.agents.launch import default_agent
from graithd.sandbox import embedded
from graithd.sandbox.settings import SandboxSettings
from graithd.state.fleet import Fleet
from protocol.config.schema import SandboxConfig
from protocol.errors import GraithError

SANDBOX_SECTION = '[sandbox]\nenabled = true\nbackend = "nono"\n'


async def is_due(fleet: Fleet, name: str | None, env: dict[str, str]) -> bool:
    """Whether to offer to turn the sandbox on: the person has not answered, has none, and one would work."""
    config = fleet.settings.config
    name = name or default_agent(config, env)[0]
    agent = config.agents.get(name)
    if not (agent and adapter_for(name, agent)) or agent.sandbox != SandboxConfig():
        return False
    if (
        fleet.paths.sandbox_offered.exists()
        or fleet.settings.stale
        or "sandbox" in tomllib.loads(_config_text(fleet))
    ):
        return False
    try:
        await embedded.check(SandboxSettings(backend="nono"))
    except GraithError:
        return False
    return True


def answer(fleet: Fleet, accept: bool) -> None:
    """Record that the person answered the offer of a sandbox. If they accept, turn it on in the config."""
    if accept:
        fleet.settings.reload()  # The config may have been edited while the question was open.
        if "sandbox" not in tomllib.loads(text := _config_text(fleet)):
            fleet.settings.path.parent.mkdir(parents=True, exist_ok=True)
            with fleet.settings.path.open("a") as file:
                file.write(f"\n{SANDBOX_SECTION}" if text else SANDBOX_SECTION)
            fleet.settings.reload()
    fleet.paths.sandbox_offered.touch()


def _config_text(fleet: Fleet) -> str:
    return fleet.settings.path.read_text("utf-8-sig") if fleet.settings.path.exists() else ""
