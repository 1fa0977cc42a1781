"""A sandbox's private home folder, which holds its agent CLI's state and links to the user's settings."""

import contextlib
import json
import os
import sys
from pathlib import Path

from graithd.agents.adapter import Adapter, SandboxHome, object_at, read_json
from graithd.agents.renewals import merge, parse_object
from graithd.sandbox.kernel.mounts import remove_mount_point
from graithd.sandbox.policy import PathGrants, aliases_of
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.untrusted_folder import UntrustedFolder
from protocol.files import write_atomically

MAX_STATE_SIZE = 64 << 20


class PrivateHome:
    def __init__(self, path: Path, protected: ProtectedPaths) -> None:
        self.path = path
        self._protected = protected

    def grants(self, home: SandboxHome | None) -> PathGrants:
        """Return the grants of this folder, and of the user's files in `home.read`."""
        linked = home.read if home else []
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
        self.write(home.files)

    def write(self, files: dict[str, bytes]) -> None:
        """Write files in the private home. If the agent has put something in the way, it does without."""
        for name, content in files.items():
            with contextlib.suppress(OSError):
                UntrustedFolder(self.path).write(name, content)

    def update_state(self, home: SandboxHome) -> None:
        """Give the CLI's own state files whatever has changed in the user's since the last launch."""
        record = self.path.with_name("given-state.json")
        given = read_json(record)
        for name, users in home.state.items():
            own = parse_object(UntrustedFolder(self.path).read(name, MAX_STATE_SIZE))
            state = users if own is None else merge(object_at(given, name), users, own)
            self.write({name: json.dumps(state).encode()})
        if home.state:
            write_atomically(record, json.dumps(home.state).encode(), sync=False)

    def link_user_files(self, home: SandboxHome) -> None:
        """Link the agent CLI's skills, hooks and the like from the user's home into the private home.

        Each launch does so, to pick up new ones. The empty mount point of a file that is gone is removed.
        """
        for name, target in home.links.items():
            if target.exists():
                UntrustedFolder(self.path).link(name, target)
        for target in [*home.links.values(), *(Path(file.source) for file in home.copies.values())]:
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
