"""Asks the person for approvals and answers in the terminal. In a session, `gr approve` can answer too."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Literal

from prompt_toolkit.utils import get_cwidth

from gr.agent.daemon_client import DaemonClient, request_until_answered
from gr.agent.frontends.program_status import ProgramStatusReporter
from gr.agent.frontends.repl.screen import InputDialog, ReplScreen
from gr.agent.frontends.repl.turn_view import TurnView
from gr.agent.outside import is_sandboxed
from gr.agent.permissions.policy import ApprovalScope
from gr.agent.tools.base import ApprovalDecision, ApprovalRequest
from protocol.messages.builtin import OpenAgentDialog

RESERVED_ROWS = 5  # A dialog leaves this many rows for the answer and the hint.

_SCOPES: dict[str, ApprovalScope] = {"y": "once", "Y": "session", "p": "project", "a": "everywhere"}


@dataclasses.dataclass
class TerminalDialogs:
    screen: ReplScreen
    view: TurnView
    status: ProgramStatusReporter
    daemon: DaemonClient | None
    interrupt: Callable[[], bool]
    pause_clock: Callable[[], contextlib.AbstractContextManager[None]]

    async def approve(self, request: ApprovalRequest) -> ApprovalDecision:
        if request.diff:
            self.view.preview(request.diff)
        with self._blocked("permission", f"{request.tool} {request.subject}"):
            sources = [
                self._approve_in_terminal(request),
                *([self.daemon.await_decision(request)] if self.daemon else []),
            ]
            tasks = [*map(asyncio.create_task, sources)]
            try:
                return await next(iter(asyncio.as_completed(tasks)))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def answer(self, question: str, options: list[str], about: str = "") -> str:
        self.view.markdown(about)
        answer = await self.pick(
            question, options, "a number or your own words" if options else "your answer"
        )
        if answer is None:
            self.interrupt()
            await asyncio.sleep(0)
        return answer or ""

    async def pick(self, question: str, options: list[str], wanted: str = "a number") -> str | None:
        """Show numbered options. Return the chosen one, any other text that was typed, or None for Esc."""
        numbered = {str(number): option for number, option in enumerate(options, 1)}
        rows = [("bold", line) for line in question.split("\n")]
        rows += [("", f" {number:>2}  {option}") for number, option in numbered.items()]
        answer = await self.enter(InputDialog(rows, f"Type {wanted}, then Enter · Esc cancels"))
        return answer and numbered.get(answer, answer)

    async def enter(self, dialog: InputDialog) -> str | None:
        with self._blocked("question", dialog.rows[0][1]):
            return await self._ask(dialog)

    async def confirm(self, question: str, detail: str) -> bool:
        rows = [("bold", question), ("", f"  {detail}"), ("", "")]
        return await self.enter(InputDialog(rows, "y yes · n no", "yn")) == "y"

    async def outside(self, request: OpenAgentDialog) -> str:
        """Have the daemon show a dialog that runs outside the session's sandbox, and return its result."""
        with self.screen.hidden():
            return (await request_until_answered(request)).value

    async def _approve_in_terminal(self, request: ApprovalRequest) -> ApprovalDecision:
        rows = [("bold ansiyellow", f"Allow {request.tool}?")]
        rows += [*(("", f"  {line}") for line in request.subject.split("\n")), ("", "")]
        keys = "yYn"
        if rules := ", ".join(map(str, request.rules)):
            # No answer in a sandbox widens what another repository's sessions, or unsandboxed runs, allow.
            keys, scopes = "yYnp", " p always in this project's sandboxed sessions"
            if not is_sandboxed():
                keys, scopes = "yYnpa", " p always in this project · a always everywhere"
            rows += [("dim", f" Always: {rules}"), ("", scopes)]
        hint = "y once · Y this session · n deny · Esc interrupts"
        key = await self._ask(InputDialog(rows, hint, keys))
        if key == "n":
            reason_dialog = InputDialog(
                [("bold", "Denied. Tell it why, or what to do instead?")], "Enter sends · Esc skips"
            )
            return ApprovalDecision(None, await self._ask(reason_dialog) or "")
        if key is None:
            self.interrupt()
        return ApprovalDecision(_SCOPES.get(key or ""))

    async def _ask(self, dialog: InputDialog) -> str | None:
        """Show a dialog and return its answer, or None for Esc.

        A dialog that is too tall for the screen is printed to the scrollback, so that none of it is hidden.
        """
        heights = (get_cwidth(line.expandtabs(4)) // max(self.screen.width, 1) + 1 for _, line in dialog.rows)
        if sum(heights) > self.screen.height - RESERVED_ROWS:
            self.view.say("\n".join(line for _, line in dialog.rows))
            dialog.rows = [("dim", "(See above.)")]
        return await self.screen.ask(dialog)

    @contextlib.contextmanager
    def _blocked(self, kind: Literal["permission", "question"], message: str) -> Iterator[None]:
        self.status.blocked(kind, message)
        try:
            with self.pause_clock():
                yield
        finally:
            self.status.report(self.status.state)
