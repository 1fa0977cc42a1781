"""Reads a file for the model, and tells whether it is text, an image or a document."""

import hashlib
import os
import stat
from pathlib import Path

from gr.agent.history.entries import Image
from protocol.errors import GraithError

MAX_FILE_BYTES = 50 << 20
MAX_IMAGE_BYTES = 5 << 20

_SIGNATURES = {b"\x89PNG\r\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}
_SPREADSHEETS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"


def read_bytes(path: str | Path) -> bytes:
    found = os.stat(path)
    if stat.S_ISDIR(found.st_mode):
        raise GraithError("invalid", f"{path} is a folder", "list it with Glob")
    if not stat.S_ISREG(found.st_mode):  # A pipe or a device may never end.
        raise GraithError("invalid", f"{path} is not a regular file")
    if found.st_size > MAX_FILE_BYTES:
        raise GraithError("too_large", f"{path} is over the limit of 50 MiB", "take a part of it with Bash")
    with open(path, "rb", buffering=0) as file:
        return file.read()


def fingerprint(path: Path, data: bytes) -> dict[str, str]:
    """Return `{real path: digest of data}`, to record in `seen` which version of a file the model knows.

    An edit is refused if the file no longer has that digest.
    """
    return {os.path.realpath(path).encode(errors="replace").decode(): hashlib.sha256(data).hexdigest()[:24]}


def as_image(path: Path, data: bytes) -> Image | None:
    """Return the file as an image, or None if it is not a PNG, JPEG, GIF or WebP."""
    kinds = (kind for signature, kind in _SIGNATURES.items() if data.startswith(signature))
    if not (kind := "webp" if (data[:4], data[8:12]) == (b"RIFF", b"WEBP") else next(kinds, None)):
        return None
    if len(data) > MAX_IMAGE_BYTES:
        raise GraithError("too_large", f"{path} is over the limit of 5 MiB for an image")
    return Image(f"image/{kind}", data)


def document_kind(path: Path, data: bytes) -> str:
    """Return "PDF" or "spreadsheet" if the file's content is one, and otherwise "".

    The extension alone is not enough: a text file named `a.xls` gives "".
    """
    if b"%PDF-" in data[: 1024 if path.suffix.lower() == ".pdf" else 5]:
        return "PDF"
    return "spreadsheet" if path.suffix.lower() in _SPREADSHEETS and b"\0" in data[:8192] else ""


def as_text(path: str | Path, data: bytes) -> str:
    if b"\0" in data[:8192]:
        raise GraithError("invalid", f"{path} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image")
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
