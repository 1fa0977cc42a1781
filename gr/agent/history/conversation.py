"""The state of a conversation, built up from the entries of its transcript."""

import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from gr.agent.history import transcript
from gr.agent.history.entries import (
    CompactionSummary,
    ConversationMessage,
    ConversationSetup,
    ModelReply,
    Prompt,
    Spent,
    TodoItem,
    TodoList,
    ToolCall,
    ToolResult,
    TranscriptEntry,
)
from gr.agent.history.transcript import Transcript
from protocol.errors import GraithError

UNFINISHED = "Interrupted. It may have run in part, or not at all."


class Conversation:
    """The messages, task list, spending and settings of one conversation with the built-in agent.

    `file` is its transcript, or None if the conversation is not saved.
    """

    def __init__(self, id: str, file: Transcript | None) -> None:
        self.id = id
        self.file = file
        self.setup = ConversationSetup()
        self.messages: list[
            ConversationMessage
        ] = []  # These are the messages that the model sees, after any compaction.
        self.all_messages: list[
            ConversationMessage
        ] = []  # These are all the messages, even those that were summarised.
        self.spent: list[Spent] = []
        self.tasks: list[TodoItem] = []
        self.seen: dict[str, str] = {}
        self._unsaved: list[TranscriptEntry] = []

    @classmethod
    def begin(cls, id: str | None, save: bool, forked_from: str | None = None) -> "Conversation":
        id = id or str(uuid.uuid4())
        if transcript.path_of(id).exists():
            raise GraithError("exists", f"there is a conversation {id} already", "continue it with --resume")
        return cls(id, Transcript(transcript.path_of(id), forked_from) if save else None)

    @classmethod
    def resume(cls, path: Path, save: bool, warn: Callable[[str], None]) -> "Conversation":
        conversation = cls(path.stem, Transcript(path) if save else None)
        if conversation.file:
            conversation.file.lock()
        for entry in transcript.read(path, warn):
            conversation._apply(entry)
        return conversation

    def copy_from(self, path: Path, folder: Path, warn: Callable[[str], None]) -> None:
        """Add the entries of the transcript at `path` to this conversation, as a fork begun in `folder`.

        The spending is not copied, and stays with the source.
        """
        entries = [entry for entry in transcript.read(path, warn) if not isinstance(entry, Spent)]
        self.add(ConversationSetup(str(folder)), *entries)

    @property
    def prompts(self) -> list[Prompt]:
        """The prompts that the person typed."""
        return [each for each in self.all_messages if isinstance(each, Prompt) and each.typed]

    def cut_before(self, prompt: int, folder: Path) -> "Conversation":
        """Create and save a new conversation that is a copy of this one up to just before `prompts[prompt]`.

        The copy has the current model, effort and plan mode, and all the spending so far.
        """
        entries = [*transcript.read(transcript.path_of(self.id), lambda warning: None)]
        typed = [index for index, each in enumerate(entries) if isinstance(each, Prompt) and each.typed]
        copy = Conversation.begin(None, save=True, forked_from=self.id)
        copy.add(ConversationSetup(str(folder)), *entries[: typed[prompt]])
        copy.add(replace(self.setup, folder=copy.setup.folder))
        copy.take_over_spending(self)
        return copy

    def take_over_spending(self, other: "Conversation") -> None:
        """Copy the spending entries of `other` that this conversation lacks, and save them at once.

        Each entry keeps its id, by which `gr cost` counts it only once.
        """
        known = {each.id for each in self.spent}
        self.add(*(each for each in other.spent if each.id not in known))
        # Save them even before the first prompt, or a restart would renew the budget.
        if self.file and self._unsaved:
            self.file.append(self._unsaved)
            self._unsaved = []

    def add(self, *entries: TranscriptEntry) -> None:
        """Update the conversation with the entries, and append them to its transcript, if it has one.

        Entries that come before the first prompt are held in memory, and written with it.
        """
        unsaved = [*self._unsaved, *entries]
        if self.file and (self.all_messages or any(isinstance(entry, Prompt) for entry in entries)):
            self.file.append(unsaved)
            unsaved = []
        self._unsaved = unsaved if self.file else []
        for entry in entries:
            self._apply(entry)

    def paired_messages(self) -> list[ConversationMessage]:
        """Return the messages as providers require them, with each tool call followed by its result.

        A call that has no result is given one that says that it was interrupted.
        """
        return list(_paired(self.messages))

    def close(self) -> None:
        if self.file:
            self.file.close()

    def _apply(self, entry: TranscriptEntry) -> None:
        match entry:
            case ConversationSetup():
                self.setup = entry
            case Spent():
                self.spent.append(entry)
            case TodoList():
                self.tasks = entry.tasks
            case CompactionSummary():
                kept = self.paired_messages()[-entry.kept :] if entry.kept else []
                recounted = (
                    replace(each, context_tokens=0) if isinstance(each, ModelReply) else each for each in kept
                )
                self.messages = [Prompt(entry.text, typed=False), *recounted]
            case _:
                self.messages.append(entry)
                self.all_messages.append(entry)
                if not isinstance(entry, ModelReply):
                    self.seen |= entry.seen


def _paired(messages: list[ConversationMessage]) -> Iterator[ConversationMessage]:
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    for message in [*messages, None]:
        if isinstance(message, ToolResult):
            results.append(message)
            continue
        for call in calls:
            found = next((index for index, result in enumerate(results) if result.call == call.id), None)
            yield (
                ToolResult(call.id, call.tool, UNFINISHED, failed=True)
                if found is None
                else results.pop(found)
            )
        calls, results = message.calls if isinstance(message, ModelReply) else [], []
        if message:
            yield message
