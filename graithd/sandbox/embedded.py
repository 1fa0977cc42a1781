"""The sandbox backend that needs no other program: the nono-py library, applied by `launcher.py`."""

import functools
import importlib.util
import json
import re
import sys
from pathlib import Path

from graithd.sandbox import launcher
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.kernel import refused_hosts
from graithd.sandbox.level import namespace_shortfall
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.settings import SandboxSettings

FEATURES = "ssh", "process-control", "shm", "pty", "docker", "clipboard", "mirror-logins", "git-logins"

_USE_CLI_HINT = 'install the nono CLI, and set sandbox.command = "nono"'
_HOST = re.compile(r"(\*\.)?[\w.-]+")


def _installed_extension() -> str | None:
    spec = importlib.util.find_spec("nono_py")
    return (
        next(map(str, Path(spec.origin).parent.glob("_nono_py*.so")), None) if spec and spec.origin else None
    )


@functools.cache
def nono_problem() -> str | None:
    """Return the reason why nono-py cannot be used here, or None if it can."""
    if not (path := _installed_extension()):
        return "nono-py is not installed, as it has no build for this platform or this Python"
    try:
        launcher.load_nono(path)
    except ImportError as error:
        return f"nono-py does not load ({error})"
    return None


@functools.cache
def extension_path() -> str | None:
    """Return the path of nono-py's extension module, or None if it is missing or does not load."""
    return None if nono_problem() else _installed_extension()


def check_kernel(settings: SandboxSettings, abi: int, has_namespaces: bool = False) -> None:
    """Raise an error if a kernel with this Landlock ABI version cannot enforce the settings."""
    if abi < 1:
        raise sandbox_error(
            "this kernel has no Landlock", "you need Linux 5.13, with landlock in its lsm= list"
        )
    if has_namespaces:  # They limit the network and signals by themselves.
        return
    if (settings.block or settings.domains) and abi < launcher.NETWORK_ABI:
        raise sandbox_error(
            f"this kernel cannot limit the network (Landlock ABI {abi})", "you need Linux 6.7"
        )
    if settings.signal_mode in ("isolated", "allow_same_sandbox") and abi < launcher.SIGNAL_ABI:
        raise sandbox_error(f"this kernel cannot limit signals (Landlock ABI {abi})", "you need Linux 6.12")


async def check(settings: SandboxSettings) -> None:
    if problem := nono_problem():
        raise sandbox_error(problem, _USE_CLI_HINT)
    if settings.signal_mode == "allow_all":
        raise sandbox_error('the embedded nono cannot honour signal_mode = "allow_all"', _USE_CLI_HINT)
    if port := next((domain for domain in settings.domains if re.fullmatch(r"[^/]+:\d+", domain)), None):
        raise sandbox_error(
            f"allow_domains has {port!r}, but nono filters by host alone", "leave out the port"
        )
    if glob := next((domain for domain in settings.domains if not _HOST.fullmatch(domain)), None):
        raise sandbox_error(
            f"the embedded nono filters by host alone, so it cannot honour {glob!r}", _USE_CLI_HINT
        )
    if sys.platform == "linux":
        shortfall = namespace_shortfall(settings)
        check_kernel(settings, launcher.landlock_abi(), not shortfall)
        if shortfall and "pty" in settings.features:
            cause = f"the feature pty takes namespaces, and {shortfall.reason}"
            raise sandbox_error(cause, 'take "pty" out of sandbox.features, or see `gr doctor`')


def socket_features(settings: SandboxSettings) -> list[str]:
    """Return those of the enabled `sandbox.features` that need a Unix socket.

    seccomp cannot allow one socket and refuse the rest.
    """
    return [feature for feature in ("ssh", "docker") if feature in settings.features]


def command(policy: SandboxPolicy, env: dict[str, str], folder: Path) -> list[str]:
    return launcher_argv(
        policy,
        refused_file=str(folder / refused_hosts.FILE_NAME),
        needs_no_sockets=not socket_features(policy.settings),
    )


def launcher_argv(policy: SandboxPolicy, **more: object) -> list[str]:
    """Return the argv prefix that runs a command under a policy, through `launcher.py`.

    `more` adds keys to the JSON that the launcher is given.
    """
    settings = policy.settings
    spec = {"read": policy.read, "write": policy.write, "sockets": policy.sockets, "nono": extension_path()}
    limits = {"block": settings.block, "domains": settings.domains, "first_port": policy.first_port}
    features = {"terminals": "pty" in settings.features, "semaphores": "shm" in settings.features}
    if (policy.read_only or policy.binds) and not policy.namespaces:
        raise sandbox_error("without namespaces, a sandbox cannot take back or replace a part of a grant")
    mounts = {
        "namespaces": policy.namespaces,
        "read_only": policy.read_only,
        "binds": policy.binds,
        "private": policy.private,
        "aliases": policy.aliases,
        "links": policy.links,
        "git": policy.git and policy.git._asdict(),
    }
    resources = {"memory_mb": settings.memory_limit_mb, "processes": settings.process_limit}
    whole = spec | limits | features | mounts | resources | more
    return [sys.executable, "-I", "-S", launcher.__file__, json.dumps(whole)]
