"""The parts of a language server's answers that graith reads.

lsprotocol's types are not used, since they refuse a whole answer for one odd field.
"""

import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec

from gr.agent.workspace import real_path
from protocol.errors import GraithError

ERROR = 1
SEVERITIES = {ERROR: "error", 2: "warning", 3: "note"}
_KINDS = """
symbol file module namespace package class method property field constructor enum interface function variable
constant string number boolean array object key null member struct event operator parameter
"""
SYMBOL_KINDS = dict(enumerate(_KINDS.split()))

_Parsed = TypeVar("_Parsed")


class LspStruct(msgspec.Struct, rename="camel", frozen=True):
    pass


class Position(LspStruct, frozen=True):
    line: int = 0
    character: int = 0  # Columns count UTF-16 code units.


class Range(LspStruct, frozen=True):
    start: Position = Position()
    end: Position = Position()


class Location(LspStruct, frozen=True):
    uri: str
    range: Range = Range()


class Symbol(LspStruct, frozen=True):
    """A symbol from a search, which has `location`, or from a file's outline, which has `selection_range`."""

    name: str
    kind: int
    location: Location | None = None
    selection_range: Range = Range()
    children: "list[Symbol] | None" = None


class Markup(LspStruct, frozen=True):
    value: str


class Hover(LspStruct, frozen=True):
    contents: str | Markup | list[str | Markup] = ""


class Diagnostic(LspStruct, frozen=True):
    range: Range
    message: str
    severity: int | None = None
    code: str | int | None = None


class DiagnosticReport(LspStruct, frozen=True):
    items: list[Diagnostic] = []


class PublishedDiagnostics(LspStruct, frozen=True):
    uri: str
    diagnostics: list[Diagnostic]
    version: int | None = None


class TextEdit(LspStruct, frozen=True):
    range: Range
    new_text: str


class DocumentChange(LspStruct, frozen=True):
    text_document: Location | None = None  # This is None for a change that creates, moves or deletes a file.
    edits: list[TextEdit] = []


class WorkspaceEdit(LspStruct, frozen=True):
    changes: dict[str, list[TextEdit]] | None = None
    document_changes: list[DocumentChange] | None = None


def parse_as(answer: Any, expected: type[_Parsed]) -> _Parsed:
    try:
        return msgspec.convert(answer, expected)
    except msgspec.ValidationError as error:
        raise GraithError("language_server", f"the server's answer is malformed: {error}") from None


def path_of(uri: str) -> Path | None:
    """Return the real path of a `file:` URI, or None for any other URI, such as that of a class in a jar."""
    parts = urlsplit(uri)
    return real_path(Path(os.fsdecode(unquote_to_bytes(parts.path)))) if parts.scheme == "file" else None
