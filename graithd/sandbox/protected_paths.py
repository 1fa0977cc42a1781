"""The paths that no sandbox grant may expose: the user's credentials, and graith's state and config."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import protocol
from graithd.sandbox.embedded import extension_path
from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sandbox.launcher import load_nono
from graithd.sandbox.obeyed_paths import check_not_obeyed, git_dirs_in
from graithd.sandbox.policy import existing_paths
from graithd.sandbox.settings import SandboxSettings
from protocol.config.load import load_config
from protocol.errors import GraithError
from protocol.paths import Paths, tilde

CODE_PATHS = [
    os.path.realpath(path) for path in (sys.prefix, sys.base_prefix, Path(protocol.__file__).parents[1])
]

# nono's lists are added to these where nono-py is installed.
_CREDENTIALS = (
    ".ssh",
    ".gnupg",
    ".aws",
    ".netrc",
    ".git-credentials",
    ".gitconfig",
    ".config/git/config",
    ".config/git/credentials",
    ".config/gh",
    ".local/share/uv/credentials",
    ".pypirc",
    ".cargo/credentials.toml",
)


class ProtectedPath(NamedTuple):
    path: str
    group: str


@functools.cache
def _user_secrets() -> list[ProtectedPath]:
    secrets = [ProtectedPath(f"~/{name}", "deny_credentials") for name in _CREDENTIALS]
    groups = (
        json.loads(load_nono(path).embedded_policy_json())["groups"] if (path := extension_path()) else {}
    )
    for name, group in groups.items():
        secrets += [ProtectedPath(path, name) for path in group.get("deny", {}).get("access", [])]
    if moved := os.environ.get("XDG_CONFIG_HOME"):
        secrets += [ProtectedPath(path.replace("~/.config/", f"{moved}/"), name) for path, name in secrets]
    return list(dict.fromkeys(secrets))


def _nats_secrets(config: Path) -> list[ProtectedPath]:
    """Return the NATS login files, with which an agent could read and send messages as any machine."""
    with contextlib.suppress(GraithError):
        return [
            ProtectedPath(path, "graith_nats") for path in load_config(config)[0].messages.nats.secret_files
        ]
    return []


def reaches_code(grant: str) -> bool:
    """Whether a grant overlaps graith's own code or the Python that runs it."""
    return any(covering_grant([grant], code) or covering_grant([code], grant) for code in CODE_PATHS)


class ProtectedPaths:
    """The secret paths of this user and this daemon, and the checks that keep grants away from them."""

    def __init__(self, paths: Paths, config: Path, more: Iterable[str] = ()) -> None:
        own = [ProtectedPath(str(path), "graith_state") for path in (paths.data, paths.run, *more)]
        secrets = [
            *_user_secrets(),
            *own,
            ProtectedPath(str(config), "graith_config"),
            *_nats_secrets(config),
        ]
        self.secrets = [
            ProtectedPath(place, group)
            for path, group in secrets
            for place in {os.path.expanduser(path), os.path.realpath(os.path.expanduser(path))}
        ]

    def secret_at(self, path: str) -> ProtectedPath | None:
        """Return the protected path that is this path or holds it, if there is one."""
        return next((secret for secret in self.secrets if covering_grant([secret.path], path)), None)

    def exposed_by(self, grant: str) -> ProtectedPath | None:
        """Return a protected path that lies above or below the grant, if there is one."""
        return self.secret_at(grant) or next(
            (s for s in self.secrets if covering_grant([grant], s.path)), None
        )

    def without_secrets(self, paths: Iterable[Path]) -> list[str]:
        """Return the real paths of those paths that exist and would expose nothing that is protected."""
        return [path for path in existing_paths(paths) if not self.exposed_by(path)]

    def check_grant(self, grant: str, source: str) -> None:
        """Raise an error if a grant would expose a protected path. `source` names the grant's origin."""
        if secret := self.exposed_by(grant):
            cause = f"{source} opens {tilde(grant)}, which would expose {tilde(secret.path)} ({secret.group})"
            raise sandbox_error(cause, "grant a folder that does not hold it")

    def check(self, settings: SandboxSettings, read_only: list[str], has_mounts: bool = False) -> None:
        """Raise an error if a path in the sandbox settings exposes a secret, or must not be writable.

        `read_only` lists the paths that the session must not be able to change. `has_mounts` says that the
        sandbox has a mount namespace, which keeps the git folders below a writable path read-only. Without
        one, such a path is refused.
        """
        for key, grants in ("read_dirs", settings.read), ("write_dirs", settings.write):
            for grant in grants:
                self.check_grant(grant, f"sandbox.{key}")
        for grant in settings.write:
            opens = f"sandbox.write_dirs opens {tilde(grant)}"
            if reaches_code(grant):
                raise sandbox_error(f"{opens}, which would let agents change graith's code")
            undone = [path for path in settings.read + read_only if covering_grant([grant], path)]
            if undone := undone + [path for path in read_only if covering_grant([path], grant)]:
                hint = "a sandbox cannot take back a part of a grant, so narrow it"
                raise sandbox_error(f"{opens}, which would make {tilde(undone[0])} writable", hint)
            check_not_obeyed([grant], "sandbox.write_dirs")
            if not has_mounts and (git_dirs := git_dirs_in([grant])):
                cause = (
                    f"{opens}, which would let an agent write the hooks and config in {tilde(git_dirs[0])}"
                )
                raise sandbox_error(cause, "grant only the folders beside that one")
