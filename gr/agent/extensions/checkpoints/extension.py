"""Saves the project's files for `/rewind` at each prompt, while the model thinks and before any tool runs."""

import asyncio
import functools
from typing import TYPE_CHECKING

from gr.agent.history.entries import Prompt
from gr.agent.runtime import Runtime
from gr.agent.threads import in_thread
from gr.agent.tools.base import ToolContext
from gr.agent.tools.extension import CallReview, Extension
from protocol.errors import GraithError, from_os_error

if TYPE_CHECKING:
    from gr.agent.extensions.checkpoints.store import CheckpointStore


class Checkpoints(Extension):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._saving: asyncio.Task[None] | None = None
        self._last_warning = ""

    @property
    def is_on(self) -> bool:
        return self._runtime.settings.checkpoints and self._runtime.options.save

    @functools.cached_property
    def store(self) -> "CheckpointStore":
        from gr.agent.extensions.checkpoints.store import CheckpointStore
        from gr.agent.extensions.checkpoints.tree import CheckpointTree

        return CheckpointStore(CheckpointTree(self._runtime.workspace), self._runtime.policy.conceals)

    async def on_prompt(self, context: ToolContext, prompt: Prompt) -> str:
        """Start saving the project's files in the background, so that `/rewind` can return to this prompt.

        This is not done in `before_turn`, which would miss a prompt that is queued during a turn.
        """
        conversation = context.conversation
        if self.is_on and conversation.file and prompt.typed:
            number = len(conversation.prompts)
            self._saving = asyncio.create_task(self._save(self._saving, conversation.id, number, prompt.text))
        return ""

    async def before_call(self, context: ToolContext, review: CallReview) -> CallReview:
        await self._wait_until_saved()
        return review

    async def before_stop(self, context: ToolContext, answer: str) -> str:
        await self._wait_until_saved()
        return ""

    async def close(self) -> None:
        if self._saving:
            self._saving.cancel()

    async def _wait_until_saved(self) -> None:
        if self._saving:
            await asyncio.shield(self._saving)

    async def _save(
        self, earlier: asyncio.Task[None] | None, conversation: str, number: int, text: str
    ) -> None:
        if earlier:
            await earlier
        try:
            await in_thread(functools.partial(self.store.save_before, conversation, number, text))
        except (GraithError, OSError) as error:
            cause = str(from_os_error(error) if isinstance(error, OSError) else error)
            if cause != self._last_warning:
                self._runtime.warn(f"no checkpoint was saved, since {cause}")
            self._last_warning = cause
