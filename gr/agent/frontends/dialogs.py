"""Puts the agent's questions to the person: here, and in `gr approvals` if it has a session."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Literal

from gr.agent.frontends.screen import Dialog, Rows, Screen
from gr.agent.frontends.status import Status
from gr.agent.frontends.view import View
from gr.agent.host import Host
from gr.agent.permissions.policy import Scope
from gr.agent.tools.base import Decision, Proposal

SUBJECT_ROWS = 8

_SCOPES: dict[str, Scope] = {"y": "once", "Y": "session", "p": "project", "a": "everywhere"}


@dataclasses.dataclass
class Dialogs:
    screen: Screen
    view: View
    status: Status
    host: Host | None
    interrupt: Callable[[], bool]
    clock_stopped: Callable[[], contextlib.AbstractContextManager[None]]

    async def approve(self, proposal: Proposal) -> Decision:
        if proposal.diff:
            self.view.preview(proposal.diff)
        with self._blocked("permission", f"{proposal.tool} {proposal.subject}"):
            ways = [self._approve_here(proposal), *([self.host.decision(proposal)] if self.host else [])]
            racing = [*map(asyncio.create_task, ways)]
            try:
                return await next(iter(asyncio.as_completed(racing)))
            finally:
                for task in racing:
                    task.cancel()
                await asyncio.wait(racing)

    async def answer(self, question: str, options: list[str], about: str = "") -> str:
        self.view.markdown(about)
        if (
            answer := await self.pick(question, options, "a number or your own words" if options else "")
        ) is None:
            self.interrupt()
            await asyncio.sleep(0)
        return answer or ""

    async def pick(self, question: str, options: list[str], wanted: str = "a number") -> str | None:
        numbered = {str(number): option for number, option in enumerate(options, 1)}
        rows = [
            *self._rows(question, "bold"),
            *(("", f" {number:>2}  {x}") for number, x in numbered.items()),
        ]
        answer = await self.enter(Dialog(rows, f"Type {wanted or 'your answer'}, then Enter · Esc cancels"))
        return answer and numbered.get(answer, answer)

    async def enter(self, dialog: Dialog) -> str | None:
        with self._blocked("question", dialog.rows[0][1]):
            return await self.screen.ask(dialog)

    async def _approve_here(self, proposal: Proposal) -> Decision:
        rows = [
            ("bold ansiyellow", f"Allow {proposal.tool}?"),
            *self._rows(proposal.subject, "", "  "),
            ("", ""),
        ]
        if rules := ", ".join(map(str, proposal.rules)):
            rows += [("dim", f" Always: {rules}"), ("", " p always in this project · a always everywhere")]
        key = await self.screen.ask(
            Dialog(rows, "y once · Y this session · n deny · Esc interrupts", "yYnpa" if rules else "yYn")
        )
        if key == "n":
            asking = Dialog(
                [("bold", "Denied. Tell it why, or what to do instead?")], "Enter sends · Esc skips"
            )
            return Decision(None, await self.screen.ask(asking) or "")
        if key is None:
            self.interrupt()
        return Decision(_SCOPES.get(key or ""))

    def _rows(self, text: str, style: str, indent: str = "") -> Rows:
        """What does not fit goes whole into the scrollback, where nothing of it is hidden."""
        lines = text.split("\n")
        if sum(len(line) // max(self.screen.width - 2, 1) + 1 for line in lines) <= min(
            SUBJECT_ROWS, self.screen.height // 3
        ):
            return [(style, indent + line) for line in lines]
        self.view.say(text)
        return [(style, f"{indent}{lines[0][: self.screen.width // 2]}… (all of it is above)")]

    @contextlib.contextmanager
    def _blocked(self, kind: Literal["permission", "question"], message: str) -> Iterator[None]:
        self.status.blocked(kind, message)
        try:
            with self.clock_stopped():
                yield
        finally:
            self.status.report(self.status.state)
