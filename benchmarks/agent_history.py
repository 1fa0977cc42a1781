"""Compares the built-in agent's checkpoints with git, and its /search with grep. Both run in this process."""

import os
import random
import shutil
import time
from statistics import median
from unittest import mock

from benchmarks.harness import Measurement, seconds_to_run
from gr.agent.data_dir import agent_home
from gr.agent.extensions.checkpoints.store import CheckpointStore
from gr.agent.extensions.checkpoints.tree import RECENT_CHANGE_NS, CheckpointTree
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ConversationSetup, ModelReply, Prompt
from gr.agent.history.entries import ToolResult as Answer
from gr.agent.history.search import search
from gr.agent.permissions.danger import SecretFiles
from gr.agent.workspace import AgentWorkspace

FILES, CONVERSATIONS, TURNS, ROUNDS = 10_000, 1_000, 20, 5

_random = random.Random(1)
_WORDS = [_random.randbytes(3).hex() for _ in range(20_000)]


def recall(world):
    with mock.patch.dict(os.environ, world.env, clear=True):
        yield from checkpoints(world)
        yield from searches(world)


def prose(words):
    """Return random text in which a few words are common and most are rare."""
    return " ".join(_WORDS[int(len(_WORDS) ** _random.random()) - 1] for _ in range(words))


def seconds_to(work, *args):
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def medians(rounds):
    return map(median, zip(*rounds, strict=True))


def checkpoints(world):
    """Compare checkpoints with a shadow repository, which is `git add -A` to a separate git folder."""
    paths = [world.repo / f"d{n % 400}/f{n}" for n in range(FILES)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(prose(600))
    world.git("add", ".")
    world.git("-c", "gc.auto=0", "commit", "-m", "Add files")
    store, shadow = (
        CheckpointStore(CheckpointTree(AgentWorkspace(world.repo)), SecretFiles().has_secret_name),
        world.root / "shadow",
    )

    def both():
        add = "git", f"--git-dir={shadow}", "--work-tree=.", "add", "-A"
        return seconds_to(store.save_before, "talk", 0, ""), seconds_to_run(world, *add)

    def first():
        store.path.unlink(missing_ok=True)
        shutil.rmtree(shadow, ignore_errors=True)
        world.git("init", "--bare", shadow)
        return both()

    def later():
        for path in _random.sample(paths, 100):
            path.write_text(prose(600))
        return both()

    time.sleep(RECENT_CHANGE_NS / 1e9)
    for work, turn, target in (
        ("A first checkpoint of 10,000 files", first, 0.5),
        ("A later checkpoint", later, 5),
    ):
        yield Measurement(work, *medians(turn() for _ in range(ROUNDS)), "s", "a shadow `git add -A`", target)


def searches(world):
    for _ in range(CONVERSATIONS):
        turns = [
            (Prompt(prose(30)), Answer("", "", prose(600)), ModelReply(prose(150))) for _ in range(TURNS)
        ]
        conversation = Conversation.begin(None, save=True)
        conversation.add(ConversationSetup("/work"), *(entry for turn in turns for entry in turn))
        conversation.close()
    search(_WORDS[0])
    # If it wrote straight to /dev/null, grep would stop at the first match.
    grep = "sh", "-c", 'grep -ric "$0" "$1" | cat'
    rounds = (
        (seconds_to(search, word), seconds_to_run(world, *grep, word, agent_home() / "conversations"))
        for word in _WORDS[5000 : 5000 + ROUNDS]
    )
    yield Measurement("`/search` of 1,000 conversations", *medians(rounds), "s", "`grep -ri`", 0.5)
