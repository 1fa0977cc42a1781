"""pyghostty's header is parsed once, and what is kept of it can never stop a daemon."""

import subprocess
import sys

import pytest

pytest.importorskip("pyghostty")

PROGRAM = """
import pathlib, sys
from graithd.terminal.screens.c_header import import_pyghostty
terminal = import_pyghostty(pathlib.Path(sys.argv[1])).Terminal(10, 2)
terminal.feed(b"abc")
print(terminal.cursor, "parsed" if "pycparser" in sys.modules else "kept")
"""


def start(cache):
    return subprocess.check_output([sys.executable, "-I", "-c", PROGRAM, cache], env={}, text=True)


def test_header_is_parsed_once_and_again_if_its_file_is_cut_short(tmp_path):
    assert [start(tmp_path), start(tmp_path)] == ["(3, 0) parsed\n", "(3, 0) kept\n"]
    [kept] = tmp_path.iterdir()
    whole = kept.read_text()
    for length in 0, len(whole) // 2:
        kept.write_text(whole[:length])
        assert start(tmp_path) == "(3, 0) parsed\n"
        assert kept.read_text() == whole


def test_header_that_cannot_be_kept_is_parsed(tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file/cache") == "(3, 0) parsed\n"
