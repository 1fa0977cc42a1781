"""`gr agent -p`: one turn, with nobody to ask."""

import asyncio
import gc
import json
import signal
import sys
import time
from datetime import UTC, datetime

import msgspec

from gr.agent import events
from gr.agent.assembly import Assembly
from gr.agent.context.attachments import prompt_with_files
from gr.agent.history.entries import Spent
from gr.agent.loop import Agent, Outcome
from gr.agent.options import Options
from protocol.durations import format_duration
from protocol.errors import GraithError, from_os_error
from protocol.messages import Error
from protocol.text import inert_block, inert_line

MOST_NOTICES = 50


class Headless:
    def __init__(self, options: Options, output: str) -> None:
        self._options = options
        self._output = output
        self._notices: list[str] = []
        self._exit_code = 1

    def run(self, prompt: str, timeout: float | None) -> int:
        deadline = timeout and time.monotonic() + timeout
        try:
            assembly = Assembly(self._options, self._on_event)
            conversation = assembly.first_conversation()
            agent = assembly.agent(conversation, assembly.model_for(conversation), None)
            agent.model.load()
            gc.freeze()
            gc.enable()
        except (GraithError, OSError) as error:
            return self._finish(
                Outcome("failed", error=from_os_error(error) if isinstance(error, OSError) else error)
            )
        before = len(conversation.spent)
        outcome = asyncio.run(self._turn(agent, prompt, timeout, deadline))
        if outcome.status == "complete" and not outcome.text.strip():
            outcome = Outcome("failed", error=GraithError("no_answer", "the model ended without an answer"))
        return self._finish(
            outcome, conversation.spent[before:], conversation.id if conversation.file else None
        )

    async def _turn(self, agent: Agent, text: str, timeout: float | None, deadline: float | None) -> Outcome:
        bench, images = agent.bench, agent.model.choice.limits.images
        prompt = prompt_with_files(text, bench.workspace, bench.policy, images, self._on_event)
        turn, loop = asyncio.create_task(agent.turn(prompt)), asyncio.get_running_loop()
        reasons: list[GraithError] = []

        def abort(exit_code: int, code: str, cause: str) -> None:
            self._exit_code = exit_code
            reasons.append(GraithError(code, cause))
            turn.cancel()

        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            loop.add_signal_handler(number, abort, 128 + number, "interrupted", f"ended by {number.name}")
        if timeout and deadline:
            loop.call_at(
                deadline, abort, 124, "timeout", f"the time limit of {format_duration(timeout)} has passed"
            )
        try:
            await asyncio.wait([turn])
        finally:
            await bench.jobs.end_all()
        return Outcome("aborted", error=reasons[0]) if turn.cancelled() else turn.result()

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.Notice():
                self._note(event.text)
            case events.Retry():
                self._note(f"{event.error}; trying again in {event.delay_ms / 1000:.1f} s")
            case events.ToolEnd(denied=True):
                self._note(f"{event.name} was denied: {event.output}")
        if self._output == "stream-json":
            fields = {
                key: value for key, value in msgspec.to_builtins(event).items() if key not in events.PRIVATE
            }
            _print_json(fields | {"at": datetime.now(UTC)})

    def _note(self, text: str) -> None:
        self._notices.append(text)
        if self._output == "text":
            print(f"warning: {inert_line(text)}", file=sys.stderr)

    def _finish(self, outcome: Outcome, spent: list[Spent] | None = None, saved_as: str | None = None) -> int:
        requests = [each for each in spent or [] if each.model]
        if self._output != "text":
            kinds = {
                "input": "input",
                "output": "output",
                "cacheRead": "cache_read",
                "cacheWrite": "cache_write",
            }
            usage = {
                f"{name}Tokens": sum(getattr(each, field) for each in requests)
                for name, field in (kinds | {"reasoning": "reasoning"}).items()
            }
            prices = [each.dollars for each in requests]
            _print_json(
                {
                    "type": "result",
                    "status": outcome.status,
                    "result": outcome.text,
                    "usage": usage,
                    "costUsd": None if None in prices else round(sum(filter(None, prices)), 8),
                    "turns": len(requests),
                    "sessionId": saved_as,
                    "notices": self._notices[:MOST_NOTICES],
                    "error": outcome.error and Error.of(outcome.error),
                }
            )
        elif outcome.text:
            print(inert_block(outcome.text) if sys.stdout.isatty() else outcome.text)
        if outcome.error:
            print(f"gr: {inert_line(str(outcome.error))}", file=sys.stderr)
        return 0 if outcome.status == "complete" else self._exit_code


def _print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), separators=(",", ":")), flush=True)
