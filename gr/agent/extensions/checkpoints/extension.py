"""When a checkpoint is taken. It may hold up a turn for a moment, and can never fail one."""

import asyncio
import contextlib
import functools
from typing import TYPE_CHECKING

from gr.agent.history.entries import Prompt
from gr.agent.run import Run
from gr.agent.threads import in_thread
from gr.agent.tools.base import Bench
from gr.agent.tools.extension import Extension
from protocol.errors import GraithError, from_os_error

if TYPE_CHECKING:
    from gr.agent.extensions.checkpoints.store import Store

PATIENCE = 5.0


class Checkpoints(Extension):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._preparing: asyncio.Task[None] | None = None
        self._warned = ""

    @property
    def is_on(self) -> bool:
        return self._run.settings.checkpoints and self._run.options.save

    @functools.cached_property
    def store(self) -> "Store":
        from gr.agent.extensions.checkpoints.store import Store
        from gr.agent.extensions.checkpoints.tree import Tree

        return Store(Tree(self._run.workspace))

    def start(self) -> None:
        """The first copy is the slow one, so it is made while the person types."""
        if self.is_on:
            self._preparing = asyncio.create_task(in_thread(functools.partial(_prepare, self.store)))

    async def on_prompt(self, bench: Bench, prompt: Prompt) -> str:
        """Not `before_turn`, which would miss a prompt that is queued during one."""
        conversation = bench.conversation
        if not (self.is_on and conversation.file and prompt.typed):
            return ""
        try:
            async with asyncio.timeout(PATIENCE):
                # If it is given up, the thread goes on copying, and the next one has less to do.
                await in_thread(self.store.catch_up)
                number = len(conversation.prompts)
                await in_thread(lambda: self.store.mark_prompt(conversation.id, number, prompt.text))
        except TimeoutError:
            self._run.warn(f"this prompt has no checkpoint: saving the files takes over {PATIENCE:.0f} s")
        except (GraithError, OSError) as error:
            cause = str(from_os_error(error) if isinstance(error, OSError) else error)
            if cause != self._warned:
                self._run.warn(f"no checkpoint was saved, since {cause}")
            self._warned = cause
        return ""

    async def close(self) -> None:
        if self._preparing:
            self._preparing.cancel()


def _prepare(store: "Store") -> None:
    with contextlib.suppress(GraithError, OSError):  # The first prompt meets it again, and says so.
        store.catch_up()
        store.prune()
