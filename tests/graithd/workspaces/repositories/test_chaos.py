"""The longer runs of the chaos test, and those with sandboxed sessions."""

import pytest

from tests.support import chaos
from tests.support.box import SANDBOX, forbid_namespaces
from tests.support.crashes import wrap_git
from tests.support.waiting import until

pytestmark = [pytest.mark.repositories, pytest.mark.cold("graithd"), pytest.mark.timeout(600)]
each_seed = pytest.mark.parametrize("seed", chaos.SEEDS)


@each_seed
def test_each_of_many_merges_lands_once(world, seed):
    chaos.run_merges(world, seed, count=8)


@pytest.mark.nono
@each_seed
def test_each_merge_of_a_sandboxed_session_lands_once(world, seed):
    chaos.run_merges(world, seed, count=5, sandboxed=True)


@pytest.mark.nono
@each_seed
def test_sandboxed_sessions_lose_nothing_and_leave_nothing_half_made(world, seed):
    chaos.run_sessions(world, seed, sandboxed=True, steps=12)


@pytest.mark.nono
def test_a_kill_just_after_a_clones_branch_has_come_leaves_it_graiths_own(world):
    wrap_git(world, after='case "$*" in *update-ref*) mkdir ~/killed 2>/dev/null && kill -9 $PPID;; esac')
    forbid_namespaces(world)
    world.configure(SANDBOX)
    world.new("a")
    until(lambda: world.run("list") and (world.home / "killed").exists())
    until(lambda: world.run("delete", "a").returncode == 0)
    assert world.git("branch") == "* main"
