"""Imports pyghostty without parsing its C header, which takes as long as all the rest of the daemon's start.

cffi can write what it has parsed as Python code. That code is kept with our bytecode, where only those who
can change graith can change it.
"""

import contextlib
import importlib
import importlib.util
import io
import os
import sys
import zlib
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import cffi

CACHE = Path(importlib.util.cache_from_source(__file__)).parent


def import_pyghostty(cache: Path = CACHE) -> ModuleType:
    kept = cache / f"pyghostty-{_fingerprint():08x}.ffi"
    try:
        ffi = _load(kept.read_text())
    except (OSError, SyntaxError, ValueError, KeyError):  # Not there yet, or cut short by a crash.
        code = _parse()
        _keep(kept, code)
        ffi = _load(code)
    # pyghostty makes an `FFI` and declares the header to it. It gets one that has no need to listen.
    members = {name: getattr(ffi, name) for name in dir(ffi) if not name.startswith("_")}
    usual, cffi.FFI = cffi.FFI, lambda: SimpleNamespace(**members, cdef=lambda header: None)
    try:
        return importlib.import_module("pyghostty")
    finally:
        cffi.FFI = usual


def _fingerprint() -> int:
    spec = importlib.util.find_spec("pyghostty")
    assert spec and spec.origin
    sources = (Path(spec.origin).with_name(name).read_bytes() for name in ("_cdef.py", "_ffi.py"))
    return zlib.crc32(b"".join([cffi.__version__.encode(), *sources]))


def _parse() -> str:
    ffi, code = importlib.import_module("pyghostty").ffi, io.StringIO()
    ffi.set_source("pyghostty_header", None)
    with contextlib.redirect_stdout(None):  # It prints its progress, and `gr` reads our output as JSON.
        ffi.emit_python_code(code)
    # So that a first start runs on the same kind of `FFI` as every other.
    for name in [name for name in sys.modules if name.partition(".")[0] == "pyghostty"]:
        del sys.modules[name]
    return code.getvalue()


def _keep(path: Path, code: str) -> None:
    draft = path.with_suffix(f".{os.getpid()}")
    with contextlib.suppress(OSError):  # In a read-only installation, each start parses.
        path.parent.mkdir(exist_ok=True)
        try:
            draft.write_text(code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _load(code: str) -> Any:
    names: dict[str, Any] = {}
    exec(code, names)
    return names["ffi"]
