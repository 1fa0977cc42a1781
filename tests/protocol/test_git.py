"""The blocking git runner returns output exactly, reports failures, and distrusts a bare repository."""

import os
from unittest import mock

import pytest

from protocol.git import GitCommandFailed, run_git, try_git


@pytest.fixture(autouse=True)
def own_home(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    with mock.patch.dict(os.environ, env, clear=True):
        yield


def test_output_is_exact_and_a_failure_carries_gits_words(tmp_path):
    assert run_git(tmp_path, "stripspace", input=b"\xff  \n\n") == os.fsdecode(b"\xff\n")
    with pytest.raises(GitCommandFailed, match="is not a git command"):
        run_git(tmp_path, "no-such-command")
    assert try_git(tmp_path, "no-such-command") is None


def test_a_bare_repository_is_entered_only_on_request(tmp_path):
    run_git(tmp_path, "init", "--bare", "bare")
    assert try_git(tmp_path / "bare", "rev-parse", "--git-dir") is None
    assert run_git(tmp_path / "bare", "rev-parse", "--git-dir", cautious=False) == ".\n"
