"""The sandbox backend that runs the nono CLI, as `nono run` with a generated profile."""

import asyncio
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from graithd.sandbox.embedded import check_kernel
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.launcher import landlock_abi
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.settings import SandboxSettings
from protocol.messages.sandbox import Verdict

FEATURES = "ssh", "clipboard", "process-control", "shm", "mirror-logins", "git-logins"
MIN_VERSION = 0, 74, 0

_QUIET_VARIABLES = "NONO_NO_SAVE_PROMPT=1", "NONO_NO_UPDATE_CHECK=1"
_EXCLUDED_GROUPS = (
    # These would make /tmp, and every terminal of the user's, writable.
    *("system_write_linux", "system_write_macos"),
    # These refuse to start programs such as `cp`, which a fork runs.
    *("dangerous_commands", "dangerous_commands_linux", "dangerous_commands_macos"),
)
# Some agents have these point into the private home. nono would then read its own config from where the agent
# can write, and would refuse to grant that home because its state is in there.
_FOLDER_VARIABLES = "XDG_CONFIG_HOME", "XDG_STATE_HOME"


async def check(settings: SandboxSettings) -> None:
    output = await _run(settings.command, "--version")
    if (
        not (found := re.search(r"(\d+)\.(\d+)\.(\d+)", output))
        or tuple(map(int, found.groups())) < MIN_VERSION
    ):
        needed = ".".join(map(str, MIN_VERSION))
        cause = f"{settings.command} is not nono {needed} or later (it says {output[:80]!r})"
        raise sandbox_error(cause, "upgrade it, or remove sandbox.command to use the embedded nono")
    if sys.platform == "linux":
        check_kernel(settings, landlock_abi())


def profile(policy: SandboxPolicy, env: dict[str, str]) -> dict[str, Any]:
    """Return the nono profile that enforces a policy."""
    settings, filesystem = policy.settings, {}
    for folders, files, paths in (
        ("allow", "allow_file", policy.write),
        ("read", "read_file", policy.read),
        ("unix_socket_dir", "unix_socket", policy.sockets),
    ):
        filesystem[folders] = [path for path in paths if not _is_file(path)]
        filesystem[files] = [path for path in paths if _is_file(path)]
    network = {"block": True} if settings.block else {"allow_domain": [*map(_domain, settings.domains)]}
    return {
        "extends": "default",
        "meta": {"name": "graith"},
        "groups": {"exclude": [*_EXCLUDED_GROUPS]},
        "workdir": {"access": "none"},
        "filesystem": filesystem,
        "environment": {"allow_vars": sorted({"GRAITH_*", *(n for n in env if not n.startswith("GRAITH_"))})},
        "linux": {"af_unix_mediation": "pathname"},
        **({"network": network} if settings.block or settings.domains else {}),
        **({"security": {"signal_mode": settings.signal_mode}} if settings.signal_mode else {}),
    }


def command(policy: SandboxPolicy, env: dict[str, str], folder: Path) -> list[str]:
    options = "--silent", "--no-diagnostics", "--no-audit", "--profile", _write_profile(policy, env, folder)
    moved = [name for name in _FOLDER_VARIABLES if name in env]
    unset = [arg for name in moved for arg in ("-u", name)]
    restore = ["/usr/bin/env", *(f"{name}={env[name]}" for name in moved)] if moved else []
    return [
        "/usr/bin/env",
        *unset,
        *_QUIET_VARIABLES,
        policy.settings.command,
        "run",
        *options,
        "--",
        *restore,
    ]


async def ask_why(policy: SandboxPolicy, env: dict[str, str], folder: Path, question: list[str]) -> Verdict:
    """Ask `nono why` whether the policy allows something.

    nono adds groups of its own to a profile, so graith cannot work out the answer itself.
    """
    output = await _run(
        policy.settings.command, "why", "--json", "--profile", _write_profile(policy, env, folder), *question
    )
    try:
        return msgspec.json.decode(output, type=Verdict)
    except msgspec.DecodeError:
        raise sandbox_error(f"`nono why` gave no answer (it says {output[:200]!r})") from None


def _is_file(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _domain(entry: str) -> object:
    """Convert an entry of `allow_domains` for a profile, which takes a URL's path as an endpoint rule."""
    host, slash, path = entry.rpartition("://")[2].partition("/")
    return {"domain": host, "endpoints": [{"method": "*", "path": slash + path}]} if path.strip("*") else host


def _write_profile(policy: SandboxPolicy, env: dict[str, str], folder: Path) -> str:
    content = json.dumps(profile(policy, env), indent=2)
    file = folder / f"profile-{hashlib.sha256(content.encode()).hexdigest()[:12]}.json"
    if not file.exists():
        file.write_text(content)
    return str(file)


async def _run(program: str, *args: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("NONO_")}
    pipe, devnull = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        "/usr/bin/env", *_QUIET_VARIABLES, program, *args, stdin=devnull, stdout=pipe, stderr=pipe, env=env
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), 10)
    except TimeoutError:
        process.kill()
        raise sandbox_error(f"{program} did not answer in 10 seconds", "check sandbox.command") from None
    return (output or errors).decode(errors="replace").strip()
