"""One sandbox's copy of a login or settings file of the user's, and what it was last given."""

import json
from pathlib import Path
from typing import Any

import msgspec

from graithd.agents.adapter import SharedFile, object_at, read_json
from graithd.agents.renewals import JsonObject, merge, parse_object, same_tokens, token_sets
from graithd.sandbox.untrusted_folder import UntrustedFolder


class FileCopy(msgspec.Struct, eq=False):
    """A copy in a private home. This record is stored beside the home, where the agent cannot reach it."""

    home_path: str
    name: str
    file: SharedFile
    given: bytes | None = None  # This is the user's file as the copy last had it, or None if there was none.
    account: Any = None  # The sandboxed CLI named this account when it last got the user's tokens.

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
        else:
            own = users
        if written is None:
            self.home.remove(self.name)
        else:
            self.home.write(self.name, written)
        self.given = content
        if form and any(
            same_tokens(tokens, object_at(own, *keys), form) for keys, tokens in token_sets(users or {}, form)
        ):
            self.account = self._own_account()

    def has_changed_account(self) -> bool:
        """Whether the sandboxed CLI says that someone has logged it in to another account."""
        if not (record := self.file.account):
            return False
        users = object_at(read_json(Path(record.source)), *record.keys[:-1]).get(record.keys[-1])
        return self._own_account() not in (self.account, users) and bool(self.account or users)

    def _own_account(self) -> Any:
        record = self.file.account
        document = parse_object(self.home.read(record.name)) if record else None
        return object_at(document, *record.keys[:-1]).get(record.keys[-1]) if record else None
