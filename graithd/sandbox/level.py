"""Finds out how strong a sandbox is on this machine: `full`, with namespaces, or `partial`."""

import functools
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from graithd.sandbox import launcher
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.settings import SandboxSettings

SELF_TEST_TIMEOUT = 30


class Shortfall(NamedTuple):
    """One reason why a sandbox's level is only `partial` and not `full`, and how to mend that."""

    reason: str
    remedy: str  # This is empty if nothing can be done.
    is_unexplained: bool = False  # The self-test failed, and no setting of the machine's says why.


class LevelReport(NamedTuple):
    shortfalls: list[Shortfall]

    @property
    def level(self) -> Literal["full", "partial"]:
        return "partial" if self.shortfalls else "full"


class _Switch(NamedTuple):
    """A sysctl that can forbid user namespaces."""

    name: str
    forbidding: str
    allowing: str

    def value(self) -> str:
        try:
            return Path("/proc/sys", *self.name.split(".")).read_text().strip()
        except OSError:
            return ""


_SWITCHES = (
    _Switch("user.max_user_namespaces", "0", "15000"),
    _Switch("kernel.unprivileged_userns_clone", "0", "1"),
    _Switch("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)
_CONTAINER_MARKS = "/.dockerenv", "/run/.containerenv"
_CONTAINER_REMEDY = (
    "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    " --security-opt systempaths=unconfined`"
)


def level_of(settings: SandboxSettings) -> LevelReport:
    """Return whether a sandbox with these settings is `full` or `partial` on this machine, and why."""
    shortfalls = [shortfall] if (shortfall := namespace_shortfall(settings)) else []
    if "docker" in settings.features:
        reason = "the feature docker lets an agent do whatever Docker can, which is usually anything"
        shortfalls.append(Shortfall(reason, 'take "docker" out of sandbox.features'))
    return LevelReport(shortfalls)


def namespace_shortfall(settings: SandboxSettings) -> Shortfall | None:
    """Return the reason why a launch with these settings gets no namespaces, or None if it gets them."""
    if sys.platform != "linux":
        return Shortfall("only Linux has the namespaces that a full sandbox is made of", "")
    if settings.command:
        return Shortfall("the nono CLI runs without namespaces", "remove sandbox.command")
    return _self_test(tuple(switch.value() for switch in _SWITCHES))


def forget_self_test() -> None:
    _self_test.cache_clear()


@functools.cache
def can_supervise() -> bool:
    """Whether a full sandbox can have the supervisor of `kernel/supervisor.py` on this machine."""
    argv = [sys.executable, "-I", "-S", launcher.__file__, launcher.SUPERVISOR_TEST]
    code = subprocess.run(argv, input=b"", capture_output=True).returncode
    if code not in (0, launcher.NO_SUPERVISOR):  # An agent could cause this, by using up the processes.
        raise sandbox_error("the sandbox's self-test did not finish", "try again")
    return code == 0


@functools.cache
def _self_test(values: tuple[str, ...]) -> Shortfall | None:
    """Try to make a sandbox's namespaces in a child process, and return why that failed, or None.

    The answer is cached for each `values`, which are those of the sysctls in `_SWITCHES`.
    """
    argv = [sys.executable, "-I", "-S", launcher.__file__, launcher.SELF_TEST]
    try:
        trial = subprocess.run(argv, input="", capture_output=True, text=True, timeout=SELF_TEST_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise sandbox_error("the sandbox's self-test did not finish", "try again") from None
    if trial.returncode == 0:
        return None
    for switch, value in zip(_SWITCHES, values, strict=True):
        if value == switch.forbidding:
            setting = f"{switch.name}={switch.allowing}"
            return Shortfall(
                f"user namespaces are forbidden here, since {switch.name} is {value}",
                f"run `echo {setting} | sudo tee -a /etc/sysctl.d/60-graith.conf && sudo sysctl --system`",
            )
    cause = trial.stderr.strip().rpartition("sandbox: ")[2]
    if any(Path(mark).exists() for mark in _CONTAINER_MARKS):
        return Shortfall(f"this container forbids namespaces ({cause})", _CONTAINER_REMEDY, True)
    remedy = "allow unprivileged user namespaces, then run `gr daemon restart`"
    return Shortfall(f"namespaces cannot be made here ({cause})", remedy, True)
