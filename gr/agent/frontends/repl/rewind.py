"""`/rewind`: chooses a moment, shows what going back to it would change, and goes there."""

import contextlib
import time
from typing import NamedTuple

from gr.agent.extensions.checkpoints import Checkpoints
from gr.agent.extensions.checkpoints.restore import Plan
from gr.agent.frontends.repl.ansi import DIM, RED
from gr.agent.frontends.repl.reports import table
from gr.agent.frontends.repl.state import Sitting
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Prompt
from gr.agent.threads import in_thread
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.text import counted, inert_line

OFFERED_PROMPTS, OFFERED_REWINDS = 10, 3
MOST_NAMED = 30

WAYS = {"both": "Files and conversation", "files": "Only the files", "conversation": "Only the conversation"}
USAGE = "use /rewind [undo] [N [files|conversation|both]], where 1 is the last"

_FILES_WENT = "[graith] The person put the files back as they were before {}. Read these again: {}"
_FILES_STAYED = "[graith] The person took back later prompts, but the files keep what those changed: {}"


class Moment(NamedTuple):
    """Just before a prompt, or a rewind."""

    title: str
    checkpoint: int | None
    prompt: int | None = None  # Its place among the conversation's prompts.
    source: str = ""  # The conversation which that rewind left for this one.

    @property
    def ways(self) -> list[str]:
        can = {"files": bool(self.checkpoint), "conversation": self.prompt is not None or bool(self.source)}
        return [way for way in WAYS if can.get(way, all(can.values()))]


class Rewinding:
    def __init__(self, sitting: Sitting) -> None:
        self._sitting = sitting
        self._say = sitting.view.say
        self._checkpoints = sitting.assembly.extensions[Checkpoints]
        self._store = self._checkpoints.store
        self._obstacle = ""  # Why no files can go back.

    async def run(self, words: list[str]) -> None:
        if not self._sitting.conversation.file:
            raise GraithError("unsaved", "--no-session saves nothing to go back to")
        undoing = words[:1] == ["undo"]
        number, way, *more = [*words[undoing:], "", ""]
        if any(more) or way not in ("", *WAYS) or (number and not (number.isdecimal() and len(number) < 9)):
            raise GraithError("usage", f"/rewind does not take {' '.join(words)[:80]!r}", USAGE)
        prompts, rewinds = await in_thread(self._moments)
        if undoing:
            moment = _nth(rewinds, number or "1", "rewind")
            way = way or next(iter(moment.ways), "files")
        elif number:
            moment = _nth(prompts, number, "prompt")
        elif picked := await self._pick(prompts, rewinds):
            moment = picked
        else:
            return
        if not moment.ways or way not in ("", *moment.ways):
            lacks = "files" if way != "conversation" and not moment.checkpoint else "conversation"
            raise GraithError("not_found", f"the {lacks} cannot go back there", self._why_not(moment))
        plan = await in_thread(lambda: self._plan(moment))
        if way != "conversation":
            self._show(moment, plan)
        if way := way or await self._ask_way(moment):
            await self._go(moment, way, plan)

    def _moments(self) -> tuple[list[Moment], list[Moment]]:
        """The latest first. The conversation can go back even if the files cannot."""
        conversation, rewinds = self._sitting.conversation, []
        texts = [each.text for each in conversation.prompts]
        checkpoints: list[int | None] = [None] * len(texts)
        try:
            rewinds = self._store.rewinds()
            if not self._checkpoints.is_on:
                raise GraithError("off", "builtin.checkpoints is off")
            self._store.catch_up()
            checkpoints = self._store.before_prompts(conversation.id, texts)
        except GraithError as error:
            self._obstacle = str(error)
        prompts = [Moment(f'"{_short(text, 44)}"', checkpoints[at], at) for at, text in enumerate(texts)]
        return prompts[::-1], [
            Moment(
                f"the rewind of {format_duration(time.time() - each.at)} ago",
                each.checkpoint if each.files and not self._obstacle else None,
                source=each.conversation if each.went_to == conversation.id != each.conversation else "",
            )
            for each in rewinds
        ]

    def _plan(self, moment: Moment) -> Plan:
        return Plan.back_to(moment.checkpoint, self._store) if moment.checkpoint else Plan([], [])

    def _why_not(self, moment: Moment) -> str:
        if moment.prompt is None and not self._obstacle:
            return "that rewind changed something else"
        return self._obstacle or "it has no checkpoint in this folder"

    async def _pick(self, prompts: list[Moment], rewinds: list[Moment]) -> Moment | None:
        moments = prompts[:OFFERED_PROMPTS] + [each for each in rewinds if each.ways][:OFFERED_REWINDS]
        if not moments:
            raise GraithError("not_found", "there is no prompt to go back to yet")
        plans = await in_thread(lambda: [*map(self._plan, moments)])
        rows = table(
            (each.title, _summary(plan) if each.checkpoint else "no checkpoint")
            for each, plan in zip(moments, plans, strict=True)
        )
        # Two can read the same, and the dialog answers with the label.
        labels = {row + " " * at: moments[at] for at, row in enumerate(rows.split("\n"))}
        older = f" (/rewind N reaches all {len(prompts)})" * (len(prompts) > OFFERED_PROMPTS)
        return labels.get(await self._choose(f"Go back to before which?{older}", [*labels]))

    async def _ask_way(self, moment: Moment) -> str:
        ways = {WAYS[way]: way for way in moment.ways}
        return ways.get(await self._choose("What should go back?", [*ways]), "")

    async def _choose(self, question: str, options: list[str]) -> str:
        if (answer := await self._sitting.dialogs.pick(question, options)) and answer not in options:
            raise GraithError("usage", f"{answer[:80]!r} is none of the numbers, so nothing was changed")
        return answer or ""

    def _show(self, moment: Moment, plan: Plan) -> None:
        if not moment.checkpoint:
            return self._say(f"The files cannot go back: {self._why_not(moment)}.", DIM)
        rows = [f"  {each.verb:10}  {_name(each.name)}" for each in plan.changes[:MOST_NAMED]]
        rows += [f"  and {len(plan.changes) - MOST_NAMED} more"] * (len(plan.changes) > MOST_NAMED)
        if not rows:
            return self._say(f"The files are as they were before {moment.title}.")
        self._say("\n".join([f"Back to before {moment.title}:", *rows]))
        spared = f"\nLeft alone, as ignored, secret, large or a repository: {_names(plan.spared, 5)}"
        return self._say(
            f"That takes back your own edits too. Commits stay.{spared * bool(plan.spared)}", DIM
        )

    async def _go(self, moment: Moment, way: str, shown: Plan) -> None:
        plan, here = shown, self._sitting.conversation
        if way != "conversation":
            await in_thread(self._store.catch_up)  # The person may have edited while they chose.
            plan = await in_thread(lambda: self._plan(moment))
            if {each.name for each in plan.changes} - {each.name for each in shown.changes}:
                raise GraithError("stale", "more files have changed meanwhile", "/rewind again shows them")
        if way == "files" and not plan.changes:
            return
        # Nothing is awaited until the files are done, so Esc cannot leave half of them.
        there = here if way == "files" else self._conversation_at(moment)
        try:
            failures = self._settle_files(moment, way, plan, there)
        except BaseException:
            if there is not here:
                there.close()
            raise
        done = [counted(len(plan.changes) - failures, "file")] * (way != "conversation")
        if there is not here:
            await self._sitting.switch_to(there)
            done.append("the conversation")
            if moment.prompt is not None:
                self._sitting.dialogs.screen.put_back(here.prompts[moment.prompt].text)
        kept = f"\nThe conversation that you left is kept as {here.id[:8]}." * (there is not here)
        self._say(f"Took {' and '.join(done)} back. /rewind undo reverses that.{kept}", DIM)

    def _conversation_at(self, moment: Moment) -> Conversation:
        here, assembly = self._sitting.conversation, self._sitting.assembly
        if moment.prompt is not None:
            return here.cut_before(moment.prompt, assembly.workspace.folder)
        source = assembly.resumed(moment.source)
        source.take_over_spending(here)
        return source

    def _settle_files(self, moment: Moment, way: str, plan: Plan, there: Conversation) -> int:
        """How many could not be restored. The model is told if they are at odds with its conversation."""
        here, names = self._sitting.conversation, _names([each.name for each in plan.changes], MOST_NAMED)
        if way == "conversation":
            with contextlib.suppress(GraithError):  # /resume leads back all the same.
                self._store.mark_rewind(here.id, there.id, files=False)
            if names and moment.prompt is not None:
                there.add(Prompt(_FILES_STAYED.format(names), typed=False))
            return 0
        self._store.mark_rewind(here.id, there.id, files=True)
        if way == "files" and here.record:
            here.add(Prompt(_FILES_WENT.format(moment.title, names), typed=False))
        failures = plan.carry_out(self._store)
        for name, cause in failures.items():
            self._say(f"error: {_name(name)} could not be restored: {cause}", RED)
        return len(failures)


def _nth(moments: list[Moment], number: str, noun: str) -> Moment:
    if not 0 < int(number) <= len(moments):
        hint = f"the last is 1, and the first {len(moments)}" if moments else ""
        raise GraithError("not_found", f"there is no {noun} {number if moments else 'to take back'}", hint)
    return moments[int(number) - 1]


def _summary(plan: Plan) -> str:
    if len(plan.changes) == 1:
        return _short(_name(plan.changes[0].name), 20)
    return counted(len(plan.changes), "file") if plan.changes else "no changes"


def _short(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def _name(name: str) -> str:
    return inert_line(name.encode(errors="replace").decode())


def _names(names: list[str], most: int) -> str:
    return ", ".join(map(_name, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)
