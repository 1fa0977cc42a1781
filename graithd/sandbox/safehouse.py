"""The sandbox backend that runs `safehouse`, on macOS."""

import hashlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.policy import SandboxPolicy, existing_paths
from graithd.sandbox.protected_paths import CODE_PATHS
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.system_paths import DEVICES, SYSTEM_PATHS
from protocol.agent_clis import PROTECTED_FOLDERS
from protocol.files import write_atomically

# safehouse has no such features, and exits if it is given one.
_BUILT_IN_FEATURES = "pty", "shm", "mirror-logins", "git-logins"
# safehouse lets a command read these, for the tools that it expects.
_LOGINS = (
    ".config/gh",
    ".config/glab-cli",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
)
_KEYCHAINS = "Library/Keychains"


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
    rules = appended_rules(policy).encode()
    appended = folder / f"rules-{hashlib.sha256(rules).hexdigest()[:12]}.sb"
    if folder.exists() and not appended.exists():
        write_atomically(appended, rules, sync=False)
    options = {
        "add-dirs": ":".join(write),
        "add-dirs-ro": ":".join(read),
        "enable": ",".join(name for name in policy.settings.features if name not in _BUILT_IN_FEATURES),
        "env-pass": ",".join(sorted(env)),
        "append-profile": appended,
    }
    return [
        policy.settings.command,
        "--workdir=",
        *(f"--{key}={value}" for key, value in options.items() if value),
        "--",
    ]


def appended_rules(policy: SandboxPolicy) -> str:
    """Return the Seatbelt rules that take back what safehouse grants beyond the policy, and open its sockets.

    The last rule that matches decides, so each denial is followed by the policy's own grants.
    """
    home = Path(os.path.realpath(Path.home()))
    keychains = [home / _KEYCHAINS]
    has_keychain = "keychain" in policy.settings.features
    agent_folders = [home / default / rest for _, default, rest, _ in PROTECTED_FOLDERS]
    secrets = [*(home / name for name in _LOGINS), *agent_folders, *([] if has_keychain else keychains)]
    rules: dict[str, Sequence[str | Path]] = {
        "deny file-write*": [home, *CODE_PATHS],
        "allow file-write*": [*policy.write, *(keychains if has_keychain else [])],
        "deny file-read-data": secrets,
        "allow file-read-data": policy.read + policy.write,
        "allow network-outbound": policy.sockets,
    }
    return "".join(
        f"({rule} (subpath {json.dumps(str(path), ensure_ascii=False)}))\n"
        for rule, paths in rules.items()
        for path in paths
    )
