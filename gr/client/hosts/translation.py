"""What changes in a message on its way to another host, and on its way back."""

import os
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from protocol.errors import GraithError
from protocol.messages import Error, Message
from protocol.messages.sessions import Environment

_TERMINAL = b"TERM", b"COLORTERM"  # All of the environment that leaves this machine.
_NAMING = {"session", "sessions", "names", "name", "target", "share_worktree", "group"}
_PATHS = {"repo", "folder", "cwd"}
_IDS = {"session_id", "parent_id", "previous", "removed", "loads"}

_Value = TypeVar("_Value")


class Places:
    """Where this machine's folders are on a host."""

    def __init__(self, repos: dict[str, str], home: str) -> None:
        """`home` is the host's."""
        self._pairs = [
            (os.path.realpath(os.path.expanduser(here)), home + there[1:] if there[0] == "~" else there)
            for here, there in ({"~": "~"} | repos).items()
        ]

    def there(self, path: str) -> str:
        return _moved(os.path.realpath(path), dict(self._pairs)) or path

    def here(self, path: str) -> str:
        return _moved(path, {there: here for here, there in self._pairs}) or path


def _moved(path: str, folders: dict[str, str]) -> str | None:
    folder = max(filter(PurePath(path).is_relative_to, folders), key=len, default=None)
    return folder and str(folders[folder] / PurePath(path).relative_to(folder))


class Translation:
    def __init__(self, host: str, places: Places, labels: bool) -> None:
        """An id always gains its host, by which it is routed. With `labels` a name does too."""
        self._host = host
        self._places = places
        self._labels = labels

    def outward(self, value: _Value, field: str = "") -> _Value:
        changed: Any = value
        if isinstance(value, Environment):
            changed = Environment({key: text for key, text in value.variables.items() if key in _TERMINAL})
        elif isinstance(value, msgspec.Struct):
            fields = {name: self.outward(getattr(value, name), name) for name in value.__struct_fields__}
            changed = replace(value, **fields)
        elif isinstance(value, list):
            changed = [self.outward(each, field) for each in value]
        elif field == "ssh_auth_sock":
            changed = None
        elif isinstance(value, str) and field in _PATHS:
            changed = self._places.there(value)
        elif isinstance(value, str) and field in _NAMING:
            changed = value.removeprefix(f"{self._host}:")
            if ":" in changed and field not in ("name", "group"):
                raise GraithError(
                    "usage", f"{value} is not on {self._host}", "name one host's sessions at a time"
                )
        return changed  # type: ignore[no-any-return]

    def inward(self, message: Message) -> Message:
        if isinstance(message, Error):
            message.message = f"on {self._host}, {message.message}"
            message.hint = message.hint.replace("`gr ", f"`gr --host {self._host} ")
        has_host = "host" in message.__struct_fields__
        for name in message.__struct_fields__:
            value = getattr(message, name)
            is_name = name == "session_name" or (name == "name" and has_host)
            if name in _IDS or (name == "id" and has_host) or (is_name and self._labels):
                setattr(message, name, self._qualified(value))
            elif name == "host":
                setattr(message, name, self._host)
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Message):
                    self.inward(each)
        return message

    def _qualified(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._qualified(key): each for key, each in value.items()}
        return (
            [*map(self._qualified, value)] if isinstance(value, list) else value and f"{self._host}:{value}"
        )
