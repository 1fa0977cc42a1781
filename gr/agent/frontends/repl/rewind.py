"""Carries out /rewind: asks which point to go back to, shows what would change, and restores it."""

import contextlib
import time
from typing import NamedTuple

from gr.agent.extensions.checkpoints.extension import Checkpoints
from gr.agent.extensions.checkpoints.restore import RestorePlan
from gr.agent.frontends.repl.ansi import DIM, RED
from gr.agent.frontends.repl.reports import table
from gr.agent.frontends.repl.state import ReplState
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Prompt
from gr.agent.threads import in_thread
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.text import counted, inert_line

MAX_MENU_PROMPTS, MAX_MENU_REWINDS = 10, 3
MAX_LISTED_FILES = 30

SCOPES = {
    "both": "Files and conversation",
    "files": "Only the files",
    "conversation": "Only the conversation",
}
USAGE = "use /rewind [undo] [N [files|conversation|both]], where 1 is the last"

_FILES_RESTORED = "[graith] The person put the files back as they were before {}. Read these again: {}"
_FILES_KEPT = "[graith] The person took back later prompts, but the files keep what those changed: {}"


class RewindPoint(NamedTuple):
    """A point that /rewind can return to: just before a prompt, or just before an earlier rewind."""

    title: str
    checkpoint: int | None
    prompt: int | None = None  # This is the prompt's index in the conversation.
    source: str = ""  # For a rewind that led to this conversation, the id of the one that it left.

    @property
    def scopes(self) -> list[str]:
        """What /rewind can restore at this point: any of "both", "files" and "conversation"."""
        can = {"files": bool(self.checkpoint), "conversation": self.prompt is not None or bool(self.source)}
        return [scope for scope in SCOPES if can.get(scope, all(can.values()))]


class RewindCommand:
    """Runs one /rewind: reads its arguments, asks what they leave open, and goes back to the chosen point."""

    def __init__(self, repl: ReplState) -> None:
        self._repl = repl
        self._say = repl.view.say
        self._checkpoints = repl.factory.extensions[Checkpoints]
        self._store = self._checkpoints.store
        self._files_error = ""  # If this is set, it says why no files can be restored.

    async def run(self, argv: list[str]) -> None:
        if not self._repl.conversation.file:
            raise GraithError("unsaved", "--no-session saves nothing to go back to")
        undoing = argv[:1] == ["undo"]
        number, scope, *more = [*argv[undoing:], "", ""]
        if (
            any(more)
            or scope not in ("", *SCOPES)
            or (number and not (number.isdecimal() and len(number) < 9))
        ):
            raise GraithError("usage", f"/rewind does not take {' '.join(argv)[:80]!r}", USAGE)
        prompts, rewinds = await in_thread(self._points)
        if undoing:
            point = _nth(rewinds, number or "1", "rewind")
            scope = scope or next(iter(point.scopes), "files")
        elif number:
            point = _nth(prompts, number, "prompt")
        elif picked := await self._pick(prompts, rewinds):
            point = picked
        else:
            return
        if not point.scopes or scope not in ("", *point.scopes):
            missing = "files" if scope != "conversation" and not point.checkpoint else "conversation"
            raise GraithError(
                "not_found", f"the {missing} cannot go back there", self._why_unavailable(point)
            )
        plan = await in_thread(lambda: self._plan(point))
        if scope != "conversation":
            self._show(point, plan)
        if scope := scope or await self._ask_scope(point):
            await self._rewind(point, scope, plan)

    def _points(self) -> tuple[list[RewindPoint], list[RewindPoint]]:
        """Return the points that /rewind can go back to: those before prompts, and those before rewinds.

        Each list has the latest first. This also records the files as they are now, with
        `CheckpointStore.scan`. If that fails, `_files_error` says why, and the points are still listed, since
        the conversation can go back.
        """
        conversation, rewinds = self._repl.conversation, []
        texts = [each.text for each in conversation.prompts]
        checkpoints: list[int | None] = [None] * len(texts)
        try:
            rewinds = self._store.rewinds()
            if not self._checkpoints.is_on:
                raise GraithError("off", "builtin.checkpoints is off")
            self._store.scan()
            checkpoints = self._store.checkpoints_before(conversation.id, texts)
        except GraithError as error:
            self._files_error = str(error)
        prompts = [
            RewindPoint(f'"{_shorten(text, 44)}"', checkpoints[at], at) for at, text in enumerate(texts)
        ]
        return prompts[::-1], [
            RewindPoint(
                f"the rewind of {format_duration(time.time() - each.at)} ago",
                each.checkpoint if each.files and not self._files_error else None,
                source=each.conversation if each.went_to == conversation.id != each.conversation else "",
            )
            for each in rewinds
        ]

    def _plan(self, point: RewindPoint) -> RestorePlan:
        return RestorePlan.back_to(point.checkpoint, self._store) if point.checkpoint else RestorePlan([], [])

    def _why_unavailable(self, point: RewindPoint) -> str:
        if point.prompt is None and not self._files_error:
            return "that rewind changed something else"
        return self._files_error or "it has no checkpoint in this folder"

    async def _pick(self, prompts: list[RewindPoint], rewinds: list[RewindPoint]) -> RewindPoint | None:
        points = prompts[:MAX_MENU_PROMPTS] + [each for each in rewinds if each.scopes][:MAX_MENU_REWINDS]
        if not points:
            raise GraithError("not_found", "there is no prompt to go back to yet")
        plans = await in_thread(lambda: [*map(self._plan, points)])
        rows = table(
            (each.title, _summary(plan) if each.checkpoint else "no checkpoint")
            for each, plan in zip(points, plans, strict=True)
        )
        # The dialog answers with a label, so trailing spaces make equal labels distinct.
        labels = {row + " " * at: points[at] for at, row in enumerate(rows.split("\n"))}
        older = f" (/rewind N reaches all {len(prompts)})" if len(prompts) > MAX_MENU_PROMPTS else ""
        return labels.get(await self._choose(f"Go back to before which?{older}", [*labels]))

    async def _ask_scope(self, point: RewindPoint) -> str:
        scopes = {SCOPES[scope]: scope for scope in point.scopes}
        return scopes.get(await self._choose("What should go back?", [*scopes]), "")

    async def _choose(self, question: str, options: list[str]) -> str:
        if (answer := await self._repl.dialogs.pick(question, options)) and answer not in options:
            raise GraithError("usage", f"{answer[:80]!r} is not one of the numbers, so nothing was changed")
        return answer or ""

    def _show(self, point: RewindPoint, plan: RestorePlan) -> None:
        if not point.checkpoint:
            return self._say(f"The files cannot go back: {self._why_unavailable(point)}.", DIM)
        rows = [f"  {each.verb:10}  {_printable(each.name)}" for each in plan.changes[:MAX_LISTED_FILES]]
        if len(plan.changes) > MAX_LISTED_FILES:
            rows.append(f"  and {len(plan.changes) - MAX_LISTED_FILES} more")
        if not rows:
            return self._say(f"The files are as they were before {point.title}.")
        self._say("\n".join([f"Back to before {point.title}:", *rows]))
        note = "That takes back your own edits too. Commits stay."
        if plan.skipped:
            note += f"\nLeft alone, as ignored, secret, large or a repository: {_list_names(plan.skipped, 5)}"
        return self._say(note, DIM)

    async def _rewind(self, point: RewindPoint, scope: str, shown: RestorePlan) -> None:
        plan, current = shown, self._repl.conversation
        if scope != "conversation":
            await in_thread(self._store.scan)  # The person may have edited while they chose.
            plan = await in_thread(lambda: self._plan(point))
            if {each.name for each in plan.changes} - {each.name for each in shown.changes}:
                raise GraithError("stale", "more files have changed meanwhile", "/rewind again shows them")
        if scope == "files" and not plan.changes:
            return
        # Nothing is awaited until the files are restored, so Esc cannot leave that half done.
        target = current if scope == "files" else self._conversation_at(point)
        try:
            failures = self._restore_files(point, scope, plan, target)
        except BaseException:
            if target is not current:
                target.close()
            raise
        done = [counted(len(plan.changes) - failures, "file")] if scope != "conversation" else []
        if target is not current:
            await self._repl.switch_to(target)
            done.append("the conversation")
            if point.prompt is not None:
                self._repl.dialogs.screen.prepend_to_draft(current.prompts[point.prompt].text)
        kept = (
            f"\nThe conversation that you left is kept as {current.id[:8]}." if target is not current else ""
        )
        self._say(f"Took {' and '.join(done)} back. /rewind undo reverses that.{kept}", DIM)

    def _conversation_at(self, point: RewindPoint) -> Conversation:
        current, factory = self._repl.conversation, self._repl.factory
        if point.prompt is not None:
            return current.cut_before(point.prompt, factory.workspace.folder)
        source = factory.resume(point.source)
        source.take_over_spending(current)
        return source

    def _restore_files(self, point: RewindPoint, scope: str, plan: RestorePlan, target: Conversation) -> int:
        """Record the rewind for `/rewind undo`, and restore the files unless `scope` is "conversation".

        Return how many files could not be restored. If only the files or only the conversation goes back, the
        model is told that the two disagree.
        """
        current, names = (
            self._repl.conversation,
            _list_names([each.name for each in plan.changes], MAX_LISTED_FILES),
        )
        if scope == "conversation":
            # Even without this record, /resume can return to the conversation.
            with contextlib.suppress(GraithError):
                self._store.record_rewind(current.id, target.id, files=False)
            if names and point.prompt is not None:
                target.add(Prompt(_FILES_KEPT.format(names), typed=False))
            return 0
        self._store.record_rewind(current.id, target.id, files=True)
        if scope == "files" and current.all_messages:
            current.add(Prompt(_FILES_RESTORED.format(point.title, names), typed=False))
        failures = plan.apply(self._store)
        for name, cause in failures.items():
            self._say(f"error: {_printable(name)} could not be restored: {cause}", RED)
        return len(failures)


def _nth(points: list[RewindPoint], number: str, noun: str) -> RewindPoint:
    if not 0 < int(number) <= len(points):
        hint = f"the last is 1, and the first {len(points)}" if points else ""
        raise GraithError("not_found", f"there is no {noun} {number if points else 'to take back'}", hint)
    return points[int(number) - 1]


def _summary(plan: RestorePlan) -> str:
    if len(plan.changes) == 1:
        return _shorten(_printable(plan.changes[0].name), 20)
    return counted(len(plan.changes), "file") if plan.changes else "no changes"


def _shorten(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def _printable(name: str) -> str:
    return inert_line(name.encode(errors="replace").decode())


def _list_names(names: list[str], limit: int) -> str:
    listed = ", ".join(map(_printable, names[:limit]))
    return f"{listed} and {len(names) - limit} more" if len(names) > limit else listed
