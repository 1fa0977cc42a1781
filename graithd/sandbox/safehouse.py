"""The sandbox backend that runs `safehouse`, on macOS."""

import json
import sys
from pathlib import Path

from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.policy import SandboxPolicy, existing_paths
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.system_paths import DEVICES, SYSTEM_PATHS


def check_settings(settings: SandboxSettings) -> None:
    """Raise an error for sandbox settings that safehouse cannot enforce on any machine."""
    if settings.block or settings.domains:
        raise sandbox_error(
            "safehouse cannot limit the network", 'use backend = "nono", or remove sandbox.network'
        )
    if "wide-read" in settings.features:
        raise sandbox_error("the feature wide-read would expose graith's token", "use read_dirs")
    if listed := next((name for name in settings.features if "," in name), None):
        raise sandbox_error(f"{listed!r} is not the name of one feature", "list each feature separately")


async def check(settings: SandboxSettings) -> None:
    check_settings(settings)
    if sys.platform != "darwin":
        raise sandbox_error("safehouse runs only on macOS", 'use backend = "nono"')


def command(policy: SandboxPolicy, env: dict[str, str], folder: Path) -> list[str]:
    """Return the argv prefix that runs a command under safehouse.

    safehouse is given no workdir, since it would trust the `.git` file there. The system's paths are left
    out, since it has its own grants for them.
    """
    system = existing_paths([*SYSTEM_PATHS, *DEVICES])
    read, write = ([path for path in paths if path not in system] for paths in (policy.read, policy.write))
    if split := next((path for path in read + write if ":" in path), None):
        raise sandbox_error(f"safehouse cannot take {split}, which holds a colon", "rename it, or use nono")
    rules = (
        f"(allow network-outbound (subpath {json.dumps(p, ensure_ascii=False)}))\n" for p in policy.sockets
    )
    sockets = folder / "sockets.sb"
    if policy.sockets and folder.exists():
        sockets.write_text("".join(rules))
    options = {
        "add-dirs": ":".join(write),
        "add-dirs-ro": ":".join(read),
        "enable": ",".join(policy.settings.features),
        "env-pass": ",".join(sorted(env)),
        "append-profile": sockets if policy.sockets else "",
    }
    return [
        policy.settings.command,
        "--workdir=",
        *(f"--{key}={value}" for key, value in options.items() if value),
        "--",
    ]
