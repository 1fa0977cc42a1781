"""Times checkpoints and /search in a scratch folder: `python -m benchmarks.recall`."""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gr.agent.extensions.checkpoints.restoring import Plan
from gr.agent.extensions.checkpoints.store import Store
from gr.agent.extensions.checkpoints.tree import SETTLING, Tree
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Prompt, Reply, Result, Setup
from gr.agent.history.search import search
from gr.agent.home import home
from gr.agent.workspace import Workspace
from protocol.environment import AGENT_HOME

FILES, CONVERSATIONS, TURNS = 25_000, 1_000, 20

_random = random.Random(1)
_WORDS = [_random.randbytes(3).hex() for _ in range(20_000)]


def prose(words: int) -> str:
    """A few of its words are common, and most are rare."""
    return " ".join(_WORDS[int(len(_WORDS) ** _random.random()) - 1] for _ in range(words))


def timed(label: str, work: Callable[[], object]) -> None:
    began = time.monotonic()
    work()
    print(f"{label:42} {time.monotonic() - began:6.3f} s")


def checkpoints(repo: Path) -> None:
    paths = [repo / f"{number % 1000}/{number}.txt" for number in range(FILES)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(prose(600))
    for command in ["init", "-q"], ["add", "."]:
        subprocess.run(["git", "-C", repo, *command], check=True)
    time.sleep(SETTLING / 1e9)
    store = Store(Tree(Workspace(repo)))

    def save() -> None:
        store.catch_up()
        store.mark_prompt("talk", 0, "")

    timed(f"The first checkpoint of {FILES:,} files", save)
    timed("With no change", save)
    for path in paths[:100]:
        path.write_text(prose(600))
    timed("With 100 files changed", save)
    timed("Restoring those", lambda: Plan.back_to(1, store).carry_out(store))
    timed("Pruning", store.prune)


def searches() -> None:
    for _ in range(CONVERSATIONS):
        turns = [(Prompt(prose(30)), Result("", "", prose(600)), Reply(prose(150))) for _ in range(TURNS)]
        conversation = Conversation.begin(None, save=True)
        conversation.add(Setup("/work"), *(entry for turn in turns for entry in turn))
        conversation.close()
    timed(f"The first search of {CONVERSATIONS:,} conversations", lambda: search(_WORDS[5000]))
    timed("For a rare word", lambda: search(_WORDS[5000]))
    timed("For the commonest two", lambda: search(" ".join(_WORDS[:2])))
    Conversation.resume(home() / f"conversations/{conversation.id}.jsonl", True, print).add(Prompt("more"))
    timed("After one has grown", lambda: search("more"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[AGENT_HOME] = f"{scratch}/agent"
        checkpoints(Path(scratch, "repo"))
        searches()
        subprocess.run(["du", "-sh", *home().glob("[cs]*")], check=True)
