"""Random sequences of every operation in every kind of repository, compared with a model after each step."""

import itertools
import os
import random
from functools import partial

import pytest

from tests.graithd.workspaces.repositories.model import BROKEN, CHECKED, SUBMODULE, predict_sync
from tests.graithd.workspaces.repositories.operations import Operations, merge_flags
from tests.graithd.workspaces.repositories.trees import EDITS
from tests.support.box import SANDBOX
from tests.support.world import script_agent

SEEDS = os.environ.get("SEQUENCE_SEEDS", "1").split()
ROUNDS = int(os.environ.get("SEQUENCE_ROUNDS", "1"))
MAX_SESSIONS = 3
MAX_TRIES = 8

pytestmark = [pytest.mark.repositories, pytest.mark.timeout(600 * ROUNDS)]

# The edits that are particular to each kind.
KINDS = {
    "plain": [],
    "sparse": ["outside the cone"],
    "shallow": [],
    "blobless": ["outside the cone"],
    "lfs": ["lfs"],
    "submodules": ["submodule"],
    "nested": ["nested"],
    "autocrlf": [],
    "fork": ["submodule"],
    "bare": [],
}
MERGES = [*itertools.product(["merge", "squash", "rebase"], [False, True], [False, True])]


class Sequence:
    """Tries operations in random order, and retries later any that is refused as the model predicted."""

    def __init__(self, run, chance):
        self.run, self.chance, self._edits = run, chance, []

    def play(self, merges):
        run = self.run
        goals = {" ".join(["merge", *merge_flags(*each)]): partial(self.merge, *each) for each in merges}
        goals |= {
            "fork": self.fork,
            "diff": lambda: run.diff(self.busy_session()),
            "conflicts": self.collide,
            "sync synced": self.sync,
            "merge check_failed": self.fail_check,
            "merge refused": lambda: run.merge(self.busy_session(), self.method(), False, True),
            "restore": self.restore,
            "purge": lambda: run.purge(self.chance.choice(run.trashed or [self.delete()])),
        }
        pending, tries = self.chance.sample([*goals], len(goals)), dict.fromkeys(goals, 0)
        run.done.clear()
        run.new()
        while pending:
            tries[goal := pending.pop()] += 1
            assert tries[goal] <= MAX_TRIES, f"{goal} has never come about"
            before = run.done[goal]
            goals[goal]()
            if run.done[goal] == before:
                pending.insert(self.chance.randint(0, len(pending)), goal)
            if run.kind != "bare" and self.chance.random() < 0.2:
                self.work_as_the_person()
        edits = [f"edit {edit}" for edit in (*EDITS, *KINDS[run.kind])]
        assert not [each for each in (*goals, *edits, "new", "delete", "gc") if not run.done[each]]

    def finish(self):
        run = self.run
        run.conflicts()
        for tree in [*run.live]:
            run.delete(tree)
        for tree in [*run.trashed]:
            run.purge(tree)
        run.gc()
        run.verify_nothing_is_left()

    def method(self):
        return self.chance.choice(["merge", "squash", "rebase"])

    def session(self, besides=None):
        """Pick a session, and prefer one that can still be merged."""
        run = self.run
        others = [tree for tree in run.live if tree is not besides]
        clean = [tree for tree in others if not run.conflicts_with_base(tree)]
        if choices := clean if self.chance.random() < 0.85 else others:
            return self.chance.choice(choices)
        self.make_room(besides)
        return run.new()

    def make_room(self, besides):
        run = self.run
        if len(run.live) >= MAX_SESSIONS:
            others = [tree for tree in run.live if tree is not besides]
            run.delete(max(others, key=lambda tree: len(run.conflicts_with_base(tree))))

    def edit(self, tree):
        """Make some edits. Every kind of edit is used once before any is repeated."""
        if len(self._edits) < 3:
            self._edits += self.chance.sample(EDITS, len(EDITS))
        edits, self._edits = self._edits[:3], self._edits[3:]
        own = [each for each in KINDS[self.run.kind] if not self.run.done[f"edit {each}"] or self.maybe()]
        self.run.edit(tree, edits + own)
        return tree

    def maybe(self):
        return self.chance.random() < 0.5

    def busy_session(self):
        tree = self.session()
        if tree.model.uncommitted and self.maybe():
            self.run.commit(tree)
        return self.edit(tree)

    def make_mergeable(self, tree):
        run = self.run
        if tree.model.nested_edits:
            if self.maybe():
                run.merge(tree, self.method(), True, True)
            run.settle_nested_edits(tree)
        if tree.model.disk[CHECKED].data.startswith(BROKEN):
            run.write(tree, CHECKED)
        if tree.model.disk.get(SUBMODULE) in run.unpushed:
            run.merge(tree, self.method(), True, True)
            run.push_submodule(tree)

    def merge(self, method, commit, delete):
        run, tree = self.run, self.busy_session()
        self.make_mergeable(tree)
        if not commit:
            run.commit(tree)
        outcome = run.merge(tree, method, commit, delete)
        if outcome.status == "conflict" and self.maybe():
            run.sync(tree)
        elif outcome.status == "conflict":
            run.delete(tree)
        elif outcome.status == "refused":
            run.commit(run.person)

    def fail_check(self):
        self.make_mergeable(tree := self.session())
        self.run.write(tree, CHECKED, BROKEN)
        self.run.merge(tree, self.method(), True, self.maybe())

    def fork(self):
        self.make_room(besides=(tree := self.busy_session()))
        self.run.fork(tree)

    def collide(self):
        one = self.session()
        other, path = self.session(besides=one), f"src/contested-{len(self.run.steps)}"
        for tree in one, other:
            self.run.write(tree, path)
        self.run.conflicts()

    def sync(self):
        run, tree = self.run, self.busy_session()
        if predict_sync(tree.model, run.base).status == "nothing":
            other = self.session(besides=tree)
            self.make_mergeable(other)
            run.write(other, f"src/news-{len(run.steps)}")
            run.merge(other, self.method(), True, False)
        run.sync(tree)
        if predict_sync(tree.model, run.base).status in ("conflict", "refused"):
            run.delete(tree)

    def delete(self):
        self.run.delete(tree := self.busy_session())
        return tree

    def restore(self):
        run, tree = self.run, self.delete()
        run.gc()
        run.restore(tree)
        if run.trashed and len(run.live) < MAX_SESSIONS and self.maybe():
            run.restore(self.chance.choice(run.trashed))

    def work_as_the_person(self):
        self.run.edit(self.run.person, [self.chance.choice(["text", "staged", "delete", "rename", "mode"])])
        if self.maybe():
            self.run.commit(self.run.person)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("place", ["worktrees", pytest.param("sandboxes", marks=pytest.mark.nono)])
@pytest.mark.parametrize("kind", os.environ.get("SEQUENCE_KINDS", "").split() or KINDS)
def test_every_step_leaves_what_the_model_says(world, kind, place, seed):
    sandboxed = place == "sandboxes"
    if sandboxed:
        world.drop_privileges()
    world.configure(script_agent("quiet", "exec cat") + (SANDBOX if sandboxed else ""))
    # Each merge method is tried with and without each flag. The twelve combinations are divided between the
    # sandboxed and the unsandboxed run of each kind.
    halves = {method: random.Random(f"{seed}/{kind}/{method}").randrange(2) for method, _, _ in MERGES}
    chance = random.Random(f"{seed}/{kind}/{place}")
    sequence = Sequence(run := Operations(world, kind, sandboxed, chance), chance)
    try:
        for number in range(ROUNDS):
            sequence.play(
                [each for each in MERGES if (halves[each[0]] + sum(each[1:]) + number) % 2 == sandboxed]
            )
        sequence.finish()
    except BaseException as error:  # A timeout of pytest is no Exception.
        again = f"SEQUENCE_SEEDS={seed} SEQUENCE_ROUNDS={ROUNDS} pytest -m repositories -k {kind}-{place}"
        steps = (f"{number:4}. {text}" for number, text in enumerate(run.steps, 1))
        error.add_note("\n".join([f"It failed in the last of these steps. To repeat them: {again}", *steps]))
        raise
