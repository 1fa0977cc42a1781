"""Finds what keeps every sandbox from working on this machine, whatever the config asks for."""

import sys
from typing import NamedTuple

from graithd.sandbox import embedded, launcher
from graithd.sandbox.policy import existing_paths
from graithd.sandbox.protected_paths import CODE_PATHS, ProtectedPaths
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.system_paths import SYSTEM_PATHS
from protocol.paths import tilde


class SandboxObstacle(NamedTuple):
    """Why a session cannot have a sandbox, and what the person can do about it."""

    reason: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.remedy}" if self.remedy else self.reason


def machine_obstacle(settings: SandboxSettings, protected: ProtectedPaths) -> SandboxObstacle | None:
    """Return what this machine or this installation lacks for a sandbox, without running anything.

    A backend's CLI that the config names is not looked for, since a wrong name is a fault of the config.
    """
    if not settings.command:
        if problem := embedded.nono_problem():
            return SandboxObstacle(problem, 'install the nono CLI, and set sandbox.command = "nono"')
        if sys.platform == "linux" and not launcher.landlock_abi():
            remedy = "you need Linux 5.13, with landlock in its lsm= list"
            return SandboxObstacle("this kernel has no Landlock", remedy)
    for path in existing_paths([*SYSTEM_PATHS, *CODE_PATHS]):
        if secret := protected.exposed_by(path):
            reason = f"every sandbox has to read {tilde(path)}, which would expose {tilde(secret.path)}"
            return SandboxObstacle(reason, "install graith in a folder of its own, as pipx and uv do")
    return None
