"""A file is replaced whole or not at all, and no draft is left beside it."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from protocol.errors import GraithError
from protocol.files import check_version, replacing, write_atomically


@pytest.mark.parametrize("sole_writer", [False, True])
def test_a_failed_or_abandoned_write_changes_nothing(tmp_path, sole_writer):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path, sole_writer) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    with replacing(path, sole_writer):
        pass
    assert (os.listdir(tmp_path), path.read_text()) == (["file"], "old")


def test_concurrent_writers_never_mix_their_bytes(tmp_path):
    path, contents = tmp_path / "file", [bytes([number]) * 50_000 for number in range(40)]

    def write_and_read(content):
        write_atomically(path, content, sync=False)
        return path.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)
    assert os.listdir(tmp_path) == ["file"]


def test_a_sole_writer_clears_the_draft_of_a_killed_one_without_following_it(tmp_path):
    (other := tmp_path / "other").write_text("untouched")
    (tmp_path / "file.new").symlink_to(other)
    write_atomically(path := tmp_path / "file", b"new", sole_writer=True)
    assert sorted(os.listdir(tmp_path)) == ["file", "other"]
    assert (path.read_text(), other.read_text()) == ("new", "untouched")


def test_a_file_is_private_unless_its_mode_is_kept(tmp_path):
    write_atomically(path := tmp_path / "file", b"", keep_mode=True)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o666)
    write_atomically(path, b"", keep_mode=True)
    assert path.stat().st_mode & 0o777 == 0o666
    write_atomically(path, b"")
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_a_newer_version_is_refused():
    check_version("file", found=1, supported=1)
    with pytest.raises(GraithError, match="file was written by a newer graith"):
        check_version("file", found=2, supported=1)
