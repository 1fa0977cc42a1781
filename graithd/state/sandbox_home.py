"""A sandbox's private home folder, which holds its agent CLI's state and links to the user's settings."""

import os
import sys
from pathlib import Path

from graithd.agents.adapter import Adapter, SandboxHome
from graithd.sandbox.kernel.mounts import remove_mount_point
from graithd.sandbox.policy import PathGrants, aliases_of, existing_paths
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.system_paths import links_in


class PrivateHome:
    def __init__(self, path: Path, protected: ProtectedPaths) -> None:
        self.path = path
        self._protected = protected

    def grants(self, home: SandboxHome | None) -> PathGrants:
        """Return the grants of this folder, and of the user's files that `home` links into it."""
        linked = [*home.links.values()] if home else []
        linked += [link for path in linked for link in links_in(path)]
        return PathGrants(
            read=self._protected.without_secrets(linked),
            write=[os.path.realpath(self.path)],
            private={os.path.realpath(Path.home()): str(self.mounted)},
            aliases=aliases_of([*linked, Path.home(), self.path]),
        )

    def seed(self, adapter: Adapter | None, home: SandboxHome) -> None:
        """Create the folders and files of the sandbox's private home folder.

        Call this only before the first launch. Afterwards the agent could have made any path in there a
        symlink to anywhere.
        """
        for name in "cache", *(adapter.home_variables.values() if adapter else ()):
            (self.path / name).mkdir(0o700, parents=True, exist_ok=True)
        for name in [*home.links, *home.files]:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in home.files.items():
            (self.path / name).touch(0o600)
            (self.path / name).write_bytes(content)

    def link_user_files(self, home: SandboxHome) -> None:
        """Link the agent CLI's settings and login from the user's home into the sandbox's private home.

        Each launch does so, to pick up a later login. The empty mount point of a file that is gone is
        removed.
        """
        for name, target in home.links.items():
            link = self.path.resolve() / name
            if (
                target.exists()
                and existing_paths([link.parent]) == [str(link.parent)]
                and not os.path.lexists(link)
            ):
                link.symlink_to(target)
            if sys.platform == "linux" and not target.exists() and target.is_relative_to(Path.home()):
                remove_mount_point(str(self.mounted / target.relative_to(Path.home())))

    def variables(self, adapter: Adapter | None) -> dict[str, str]:
        return {
            key: str(self.path / name) for key, name in (adapter.home_variables if adapter else {}).items()
        }

    @property
    def mounted(self) -> Path:
        """The folder that a full sandbox sees as `~`.

        It is a subfolder of `path`, so that its files cannot clash with those that graith puts there.
        """
        return self.path.resolve() / "user"

    def make_mounted(self) -> None:
        folder = self.mounted
        if folder.is_symlink() or folder.is_file():  # The agent can replace it.
            folder.unlink()
        folder.mkdir(0o700, parents=True, exist_ok=True)
