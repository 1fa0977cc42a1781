"""What the config allows an agent: `[sandbox]` merged with the agent's own, with its paths found."""

import glob
import os
import shutil
from collections.abc import Callable

import msgspec

from graithd.sandbox.agent_folders import narrowed
from graithd.sandbox.grants import covering, refusal
from protocol.config.schema import Sandbox, SandboxNetwork
from protocol.paths import tilde


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    backend: str
    command: str = ""  # The backend's CLI. nono is embedded without one.
    features: list[str] = []
    read: list[str] = []
    write: list[str] = []
    allow_env: list[str] = []
    signal_mode: str = ""
    block: bool = False
    domains: list[str] = []

    def excess_over(self, limit: "Terms") -> str | None:
        """Something that these terms allow and `limit` does not."""
        reach = [] if self.block else self.domains or ["the whole network"]
        excess = [
            *([f"the backend {self.command or self.backend}"] if self.command != limit.command else []),
            *(f"writing {tilde(path)}" for path in self.write if not covering(limit.write, path)),
            *(f"reading {tilde(path)}" for path in self.read if not covering(limit.read + limit.write, path)),
            *(f"the feature {name}" for name in self.features if name not in limit.features),
            *(f"the variable {name}" for name in self.allow_env if name not in limit.allow_env),
            *(["signals to any process"] if self.signal_mode == "allow_all" != limit.signal_mode else []),
            *(host for host in reach if (limit.block or limit.domains) and host not in limit.domains),
        ]
        return next(iter(excess), None)


def is_enabled(common: Sandbox, own: Sandbox) -> bool:
    return (common.enabled or own.enabled) and not (own.disabled or (common.disabled and not own.enabled))


def merge(common: Sandbox, own: Sandbox, env: dict[str, str], warn: Callable[[str], None]) -> Terms:
    if not (backend := own.backend or common.backend):
        raise refusal("the sandbox is enabled, and has no backend", 'set sandbox.backend = "nono"')
    network = own.network or common.network or SandboxNetwork()
    if network.block and network.allow_domains:
        raise refusal("sandbox.network has both block and allow_domains", "choose one")
    inherited = common.command if backend == (common.backend or backend) else ""
    command = os.path.expanduser(own.command or inherited or ("safehouse" if backend == "safehouse" else ""))
    return Terms(
        backend=backend,
        command=command and (shutil.which(command, path=env.get("PATH")) or command),
        features=list(dict.fromkeys(common.features + own.features)),
        read=_find("read_dirs", common.read_dirs + own.read_dirs, warn),
        write=narrowed(_find("write_dirs", common.write_dirs + own.write_dirs, warn), env),
        allow_env=list(dict.fromkeys(common.allow_env + own.allow_env)),
        signal_mode=own.signal_mode or common.signal_mode,
        block=network.block,
        domains=network.allow_domains,
    )


def _find(key: str, patterns: list[str], warn: Callable[[str], None]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        if "\0" in pattern or not os.path.isabs(path := os.path.expanduser(pattern)):
            raise refusal(f"sandbox.{key} has {pattern!r}, which is not a full path", "begin it with / or ~")
        matches = [path] if os.path.exists(path) else sorted(filter(os.path.exists, glob.glob(path)))
        if not matches:
            warn(f"sandbox.{key} has {pattern}, which matches nothing")
        found += map(os.path.realpath, matches)
    return list(dict.fromkeys(found))
