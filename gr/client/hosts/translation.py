"""Rewrites session names, ids and paths in the messages that go to another host or come from it.

Each field's type, from `protocol/messages/fields.py`, says how it is rewritten.
"""

import functools
import os
from pathlib import PurePath
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec.structs import replace

from protocol.errors import GraithError
from protocol.messages import Error, Message
from protocol.messages.fields import Meaning
from protocol.messages.sessions import Environment

_FORWARDED_VARIABLES = b"TERM", b"COLORTERM"  # No other environment variable leaves this machine.

_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class PathMap:
    """Maps this machine's folders to the corresponding folders on a host, and back."""

    def __init__(self, repos: dict[str, str], remote_home: str) -> None:
        self._pairs = [
            (
                os.path.realpath(os.path.expanduser(local)),
                remote_home + remote[1:] if remote[0] == "~" else remote,
            )
            for local, remote in ({"~": "~"} | repos).items()
        ]

    def to_remote(self, path: str) -> str:
        return _map_path(os.path.realpath(path), dict(self._pairs)) or path

    def to_local(self, path: str) -> str:
        return _map_path(path, {remote: local for local, remote in self._pairs}) or path


def _map_path(path: str, folders: dict[str, str]) -> str | None:
    """Replace the longest key of `folders` that holds `path` with its value. Return None if none holds it."""
    folder = max(filter(PurePath(path).is_relative_to, folders), key=len, default=None)
    return folder and str(folders[folder] / PurePath(path).relative_to(folder))


class Translation:
    """Rewrites the session names, ids and paths in the messages of one connection to another host."""

    def __init__(self, host: str, path_map: PathMap, labels: bool) -> None:
        """Ids from the host always gain a `HOST:` prefix. With `labels`, session names gain it too."""
        self._host = host
        self._path_map = path_map
        self._labels = labels

    def outward(self, request: _Struct) -> _Struct:
        """Return a copy of `request` with the host's paths, and no `HOST:` prefixes or local-only values.

        Of the environment, only TERM and COLORTERM are kept. Naming another host's session is an error.
        """
        fields = _field_meanings(type(request)).items()
        return replace(request, **{name: self._to_host(getattr(request, name), x) for name, x in fields})

    def inward(self, message: Message) -> Message:
        """Add the host's name to the ids, session names and errors in a message from it.

        The message is changed in place, and returned.
        """
        if isinstance(message, Error):
            message.message = f"on {self._host}, {message.message}"
            message.hint = message.hint.replace("`gr ", f"`gr --host {self._host} ")
        self._mark_with_host(message)
        return message

    def _to_host(self, value: Any, meaning: Meaning | None) -> Any:
        if isinstance(value, Environment):
            return Environment({k: v for k, v in value.variables.items() if k in _FORWARDED_VARIABLES})
        if isinstance(value, msgspec.Struct):
            return self.outward(value)
        if isinstance(value, list | tuple):
            return type(value)(self._to_host(each, meaning) for each in value)
        if isinstance(value, dict):
            return {self._to_host(key, meaning): self._to_host(each, None) for key, each in value.items()}
        if not isinstance(value, str):
            return value
        if meaning == "local_only":
            return None
        if meaning == "local_path":
            return self._path_map.to_remote(value)
        if meaning not in ("name", "session_ref"):
            return value
        name = value.removeprefix(f"{self._host}:")
        if ":" in name and meaning == "session_ref":
            raise GraithError(
                "usage", f"{value} is not on {self._host}", "name one host's sessions at a time"
            )
        return name

    def _mark_with_host(self, value: object) -> None:
        if isinstance(value, list | tuple | dict):
            for each in value.values() if isinstance(value, dict) else value:
                self._mark_with_host(each)
        elif isinstance(value, msgspec.Struct):
            for name, meaning in _field_meanings(type(value)).items():
                if meaning == "routed_id" or (meaning == "session_label" and self._labels):
                    msgspec.structs.force_setattr(value, name, self._prefixed(getattr(value, name)))
                elif meaning == "host_name":
                    msgspec.structs.force_setattr(value, name, self._host)
                self._mark_with_host(getattr(value, name))

    def _prefixed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._prefixed(key): each for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._prefixed, value))
        return value and f"{self._host}:{value}"


@functools.cache
def _field_meanings(struct: type[msgspec.Struct]) -> dict[str, Meaning | None]:
    hints = get_type_hints(struct, include_extras=True)
    return {name: _meaning_of(hints[name]) for name in struct.__struct_fields__}


def _meaning_of(annotation: Any) -> Meaning | None:
    """Return the `Meaning` tag that protocol/messages/fields.py puts on a field's string type, if any.

    For example, `list[SessionRef]` gives "session_ref". A dict gives the tag of its keys.
    """
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated and arguments[0] is str:
        return next((each for each in arguments[1:] if each in get_args(Meaning)), None)
    return next(filter(None, map(_meaning_of, arguments)), None)
