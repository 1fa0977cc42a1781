"""One sandbox's copy of a login or settings file of the user's, and what it was last given."""

import json
from pathlib import Path

import msgspec

from graithd.agents.adapter import SharedFile
from graithd.agents.renewals import JsonObject, merge, parse_object
from graithd.sandbox.untrusted_folder import UntrustedFolder


class FileCopy(msgspec.Struct, eq=False):
    """A copy in a private home. This record is stored beside the home, where the agent cannot reach it."""

    home_path: str
    name: str
    file: SharedFile
    given: bytes | None = None  # This is the user's file as the copy last had it, or None if there was none.
    foreign_token: str = ""  # The vendor has said that this refresh token is another account's.

    @property
    def home(self) -> UntrustedFolder:
        return UntrustedFolder(Path(self.home_path))

    def read(self) -> JsonObject | None:
        return parse_object(self.home.read(self.name))

    def update(self, content: bytes | None) -> None:
        """Bring the copy up to date with the user's file, which now has this content.

        What the sandboxed CLI has changed in a JSON file is kept, unless the user has changed it too.
        """
        users, own, form, written = parse_object(content), self.read(), self.file.tokens, content
        if own is not None and (users is not None or content is None):
            own = merge(parse_object(self.given) or {}, users or {}, own, form)
            written = content if own == (users or {}) else json.dumps(own).encode()
        if written is None:
            self.home.remove(self.name)
        else:
            self.home.write(self.name, written)
        self.given = content
