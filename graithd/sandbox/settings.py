"""Works out an agent's sandbox settings from `[sandbox]` and `[agents.NAME.sandbox]`, and resolves paths."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from graithd.sandbox.agent_folders import narrow_write_grants
from graithd.sandbox.grants import covering_grant, sandbox_error
from protocol.config.schema import Config, SandboxConfig, SandboxNetwork
from protocol.paths import tilde

# The embedded nono filters by host alone, which is enough for a glob that matches every path of a host.
_WHOLE_HOST = re.compile(r"^https://([^/]+)/\*\*$")


class SandboxSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The resolved sandbox settings of a session, which are stored in its record."""

    backend: str
    command: str = ""  # This is the backend's CLI. If it is empty, the embedded nono is used.
    features: list[str] = []
    read: list[str] = []
    write: list[str] = []
    allow_env: list[str] = []
    signal_mode: str = ""
    block: bool = False
    domains: list[str] = []
    memory_limit_mb: int = 0
    process_limit: int = 0
    aliases: list[str] = []  # These are the config's names for the grants that it reaches through symlinks.

    def excess_over(self, limit: "SandboxSettings") -> str | None:
        """Describe one thing that these settings allow and `limit` does not, or return None."""
        reachable = [] if self.block else self.domains or ["the whole network"]
        signals_any = self.signal_mode == "allow_all"
        excess = [
            *([f"the backend {self.command or self.backend}"] if self.command != limit.command else []),
            *(f"writing {tilde(path)}" for path in self.write if not covering_grant(limit.write, path)),
            *(
                f"reading {tilde(path)}"
                for path in self.read
                if not covering_grant(limit.read + limit.write, path)
            ),
            *(f"the feature {name}" for name in self.features if name not in limit.features),
            *(f"the variable {name}" for name in self.allow_env if name not in limit.allow_env),
            *(["signals to any process"] if signals_any and limit.signal_mode != "allow_all" else []),
            *(host for host in reachable if (limit.block or limit.domains) and host not in limit.domains),
            *(["more memory"] if _is_looser(self.memory_limit_mb, limit.memory_limit_mb) else []),
            *(["more processes"] if _is_looser(self.process_limit, limit.process_limit) else []),
        ]
        return next(iter(excess), None)


def _is_looser(value: int, limit: int) -> bool:
    """Whether one limit allows more than another, where 0 is no limit."""
    return bool(limit) and not 0 < value <= limit


def sandbox_settings_for(
    config: Config,
    own: SandboxConfig,
    env: dict[str, str],
    warn: Callable[[str], None],
    also_writable: Iterable[str] = (),
) -> SandboxSettings:
    """Return the settings that an agent has when it is sandboxed, from `[sandbox]` and its table `own`.

    `also_writable` lists the places that some agent can write, besides those that the config grants.
    """
    common = config.sandbox
    backend = own.backend or common.backend or "nono"
    network = own.network or common.network or SandboxNetwork()
    if network.block and network.allow_domains:
        raise sandbox_error("sandbox.network has both block and allow_domains", "choose one")
    inherited = common.command if backend == (common.backend or backend) else ""
    command = os.path.expanduser(own.command or inherited or ("safehouse" if backend == "safehouse" else ""))
    writable = [*configured_for_writing(config), *also_writable]
    return SandboxSettings(
        backend=backend,
        command=command and (shutil.which(command, path=env.get("PATH")) or command),
        features=list(dict.fromkeys(common.features + own.features)),
        read=resolve_grants("sandbox.read_dirs", common.read_dirs + own.read_dirs, writable, warn),
        write=narrow_write_grants(
            resolve_grants("sandbox.write_dirs", common.write_dirs + own.write_dirs, writable, warn), env
        ),
        allow_env=list(dict.fromkeys(common.allow_env + own.allow_env)),
        signal_mode=own.signal_mode or common.signal_mode,
        memory_limit_mb=own.memory_limit_mb or common.memory_limit_mb,
        process_limit=own.process_limit or common.process_limit,
        aliases=_aliases(common.read_dirs + own.read_dirs + common.write_dirs + own.write_dirs),
        block=network.block,
        domains=[domain if command else _WHOLE_HOST.sub(r"\1", domain) for domain in network.allow_domains],
    )


def configured_for_writing(config: Config) -> list[str]:
    """Return the real paths that the config lets any agent write."""
    tables = config.sandbox, *(agent.sandbox for agent in config.agents.values())
    patterns = {pattern for table in tables for pattern in table.write_dirs if "\0" not in pattern}
    return [os.path.realpath(match) for pattern in patterns for match in _matches(pattern)]


def resolve_grants(
    key: str, patterns: list[str], writable: list[str], warn: Callable[[str], None]
) -> list[str]:
    """Return the real paths that match the glob patterns of a config key, such as `sandbox.read_dirs`.

    `writable` lists the folders that any agent can write. A path is refused if a symlink in one of them leads
    it out of that folder, since an agent could have made the link to widen its sandbox.
    """
    found: list[str] = []
    for pattern in patterns:
        if "\0" in pattern or not os.path.isabs(os.path.expanduser(pattern)):
            raise sandbox_error(f"{key} has {pattern!r}, which is not a full path", "begin it with / or ~")
        if not (matches := _matches(pattern)):
            warn(f"{key} has {pattern}, which matches nothing")
        for match in matches:
            found.append(real := os.path.realpath(match))
            for link in _symlinks_along(Path(match)):
                if (grant := covering_grant(writable, link.parent)) and not covering_grant([grant], real):
                    cause = f"{key} has {pattern}, which the link {tilde(link)} leads to {tilde(real)}"
                    raise sandbox_error(
                        cause, "an agent could have made that link, so name its target or remove it"
                    )
    return list(dict.fromkeys(found))


def _aliases(patterns: list[str]) -> list[str]:
    return [match for pattern in patterns for match in _matches(pattern) if os.path.realpath(match) != match]


def _matches(pattern: str) -> list[str]:
    path = os.path.expanduser(pattern)
    return [path] if os.path.exists(path) else sorted(filter(os.path.exists, glob.glob(path)))


def _symlinks_along(path: Path) -> Iterator[Path]:
    for step in filter(Path.is_symlink, (path, *path.parents)):
        yield (link := step.parent.resolve() / step.name)
        yield from _symlinks_along(link.parent / link.readlink())
