"""Keeps the model working until its task list is done, and a check command passes after its last edit.

`/goal`, `--until-done` and `--check` set a goal.
"""

import contextlib
import os
import re
import time
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from gr.agent.events import ToolEnd, ToolStart
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ConversationMessage, Prompt, ToolCall, last_announcement
from gr.agent.permissions.shell_parser import parse_shell
from gr.agent.runtime import Runtime
from gr.agent.threads import in_thread
from gr.agent.tools import shell
from gr.agent.tools.base import Tool, ToolContext, ToolOffer, ToolOutput
from gr.agent.tools.extension import Extension
from gr.agent.workspace import listed_files
from protocol.errors import GraithError
from protocol.text import counted

CHECK_TIMEOUT = 3600
MAX_IDLE_STOPS = 3  # Give up after this many stops in a row with no change to the files or the tasks.
MAX_STOPS_WITHOUT_PROGRESS = 20  # Give up after this many stops in a row with no more tasks completed.
MAX_FILES = 200_000

_SET, _ENDED = "[graith] Work unattended until this goal is met: ", "[graith] There is no goal any more."
_PROVE = "Then prove it with Check, after your last edit."
_TRIVIAL_PROGRAMS = {"true", ":", "echo", "printf", "exit", "cd", "pwd", "ls", "cat", "sleep", "date", "git"}


class Check(Tool):
    """Run the command that proves the goal is met, such as the tests. It must pass after your last edit."""

    command: Annotated[str, Meta(min_length=1, max_length=10_000)]

    effect = "shell"

    @property
    def subject(self) -> str:
        return self.command

    @property
    def is_concurrent(self) -> bool:
        return False

    async def resolved(self, context: ToolContext) -> Tool:
        if _hides_failure(self.command):
            raise GraithError("invalid", "this could hide a failure", "use one line, joined only with &&")
        if {command.program for command in parse_shell(self.command).commands} <= _TRIVIAL_PROGRAMS:
            raise GraithError("invalid", "this proves nothing", "run the tests, the build or the program")
        return CheckCommand(self.command, CHECK_TIMEOUT)


class CheckCommand(shell.Bash):
    """Runs a check's command, and records whether it passed. The rules and hooks for Bash apply."""

    judged_as = "Bash"

    async def run(self, context: ToolContext) -> ToolOutput:
        output = await super().run(context)
        await context.extensions[Goals].record(self.command, passed=not output.failed)
        return output


@dataclass
class Goal:
    text: str
    # The person's check command, which graith runs itself. If it is empty, the model chooses one.
    check: str = ""
    # The last check command that passed. `passed_on` is the files' fingerprint at that time.
    passed: str = ""
    passed_on: int | None = None
    met: bool = False
    rounds: int = 0
    # For each stop: the number of completed tasks, and a hash of the files and the tasks.
    stops: list[tuple[int, int]] = field(default_factory=list)

    @property
    def note(self) -> str:
        """The text that tells the model about the goal."""
        proof = f"`{self.check}` has to pass.\nIt is run when you stop." if self.check else _PROVE
        return f"{_SET}{self.text}\n{proof}"


class Goals(Extension):
    tools = [Check]

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._conversation: Conversation | None = None
        self._edits = 0
        self.goal = (
            Goal("the person's request", runtime.options.check) if runtime.options.until_done else None
        )

    @property
    def open(self) -> Goal | None:
        """The current goal, unless it has been met."""
        return self.goal if self.goal and not self.goal.met else None

    def offers(self) -> list[ToolOffer]:
        return super().offers() if self.open and not self.open.check else []

    def footer(self) -> str:
        return "goal" if self.open else ""

    def adopt(self, conversation: Conversation) -> None:
        """Replace the current goal with the unmet goal, if any, of a resumed or rewound conversation.

        The person's check command is not read from the transcript, which must not grant the right to run a
        command. So after a restart, the model chooses the check.
        """
        if conversation is not self._conversation and (self._conversation or not self.goal):
            if not (note := _note_of_open_goal(conversation.all_messages)):
                self.goal = None
            elif self.goal and self.goal.note == note.text:  # The same goal keeps its check after /rewind.
                self.goal = Goal(self.goal.text, self.goal.check)
            else:
                self.goal = Goal(note.goal)
        self._conversation = conversation

    def set(self, conversation: Conversation, goal: Goal | None) -> None:
        self._conversation, self.goal = conversation, goal
        if not goal and _note_of_open_goal(conversation.all_messages):
            conversation.add(Prompt(_ENDED, typed=False, announces="goal_ended"))

    async def record(self, check: str, passed: bool) -> None:
        """Record on the unmet goal that its check command passed, with a hash of the files' state.

        A failure clears the record of an earlier pass.
        """
        if goal := self.open:
            goal.passed, goal.passed_on = (check, await self._files_fingerprint()) if passed else ("", None)

    async def before_turn(self, context: ToolContext) -> None:
        self.adopt(context.conversation)
        if self.open:
            self.open.stops = []

    async def before_step(self, context: ToolContext) -> None:
        """Tell the model of the unmet goal, if the goal is new or a compaction has removed its message."""
        if goal := self.open:
            note = _note_of_open_goal(context.conversation.messages)
            if not note or note.text != goal.note:
                context.conversation.add(Prompt(goal.note, typed=False, announces="goal_set", goal=goal.text))

    async def after_call(self, context: ToolContext, call: ToolCall, output: ToolOutput) -> None:
        # This counts edits to ignored files too, which the file stats miss.
        self._edits += bool(output.written)

    async def before_stop(self, context: ToolContext, answer: str) -> str:
        if not (goal := self.open):
            return ""
        reason, detail = await self._unmet_reason(context, goal)
        if not reason:
            goal.met = True
            context.conversation.add(Prompt(_ENDED, typed=False, announces="goal_ended"))
            return ""
        tasks = [(task.content, task.status) for task in context.conversation.tasks]
        done = sum(status == "completed" for _, status in tasks)
        goal.stops.append((done, hash((await self._files_fingerprint(), *tasks))))
        idle = goal.stops[-MAX_IDLE_STOPS:] == goal.stops[-1:] * MAX_IDLE_STOPS
        counts = [each for each, _ in goal.stops]
        if idle or len(counts) - counts.index(max(counts)) >= MAX_STOPS_WITHOUT_PROGRESS:
            raise GraithError(
                "no_progress", f"the goal is not met, and the model makes no progress: {reason}"
            )
        goal.rounds += 1
        self._runtime.warn(f"the goal is not met yet: {reason}")
        return f"[graith] The goal is not met yet: {reason}. Go on.\n{detail}".strip()

    async def _unmet_reason(self, context: ToolContext, goal: Goal) -> tuple[str, str]:
        """Return why the goal is not met, and details for the model. Both are empty if it is met.

        If no task is open, this runs the check command that the person gave for the goal.
        """
        if left := [task.content for task in context.conversation.tasks if task.status != "completed"]:
            return f"{counted(len(left), 'task')} still open", "\n".join(f"- {each}" for each in left)
        if goal.check:
            output = await self._run_check(context, goal)
            return (
                (f"`{goal.check}` fails", context.outputs.shorten(output.text)) if output.failed else ("", "")
            )
        if goal.passed_on != await self._files_fingerprint():
            return (
                f"files have changed since `{goal.passed}` passed" if goal.passed else "no check has passed",
                _PROVE,
            )
        return "", ""

    async def _run_check(self, context: ToolContext, goal: Goal) -> ToolOutput:
        id, began = os.urandom(4).hex(), time.monotonic()
        self._runtime.emit(ToolStart(id, "Check", goal.check))
        output = await CheckCommand(goal.check, CHECK_TIMEOUT).run(context)
        took = round((time.monotonic() - began) * 1000)
        self._runtime.emit(
            ToolEnd(id, "Check", not output.failed, took, False, goal.check, output.text, None)
        )
        return output

    async def _files_fingerprint(self) -> int:
        return hash((self._edits, await in_thread(lambda: _hash_file_stats(self._runtime.workspace.root))))


def _hash_file_stats(root: Path) -> int:
    """Return a hash that changes with any file that git does not ignore, whoever wrote it."""
    stamps = set()
    for name in islice(listed_files(root), MAX_FILES):
        with contextlib.suppress(OSError):
            found = os.lstat(root / name)
            stamps.add((name, found.st_size, found.st_mtime_ns, found.st_mode))
    return hash(frozenset(stamps))


def _hides_failure(command: str) -> bool:
    """Whether a command has `;`, `|`, `&` or a new line outside quotes, which could mask a failure."""
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|&&|>&|&>""", "", command.strip(), flags=re.S)
    return bool(re.search(r"[;|&\n]", unquoted))


def _note_of_open_goal(messages: list[ConversationMessage]) -> Prompt | None:
    """Return the message that told the model of the latest goal, or None if that goal has ended."""
    note = last_announcement(messages, "goal_set", "goal_ended")
    return note if note and note.announces == "goal_set" else None
