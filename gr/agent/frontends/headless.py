"""`gr agent -p`, which runs one turn without a terminal and prints the result as text or JSON."""

import asyncio
import gc
import json
import os
import select
import signal
import sys
from datetime import UTC, datetime
from typing import NoReturn

import msgspec

from gr.agent import events
from gr.agent.budget import is_request
from gr.agent.context.attachments import prompt_with_files
from gr.agent.extensions.goal import Goals
from gr.agent.factory import AgentFactory
from gr.agent.history.conversation import Conversation
from gr.agent.loop import BuiltinAgent, TurnOutcome
from gr.agent.options import MAX_PROMPT, AgentOptions
from protocol.durations import exact_duration
from protocol.errors import GraithError, from_os_error
from protocol.messages import Error
from protocol.text import inert_block, inert_line

MAX_NOTICES = 50

_ABORT_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM
_USAGE_FIELDS = {
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadTokens": "cache_read",
    "cacheWriteTokens": "cache_write",
    "reasoningTokens": "reasoning",
}


class Aborted(BaseException):
    """A signal or the time limit has ended the run.

    It is not an `Exception`, which a library that is being imported might catch.
    """

    def __init__(self, exit_code: int, error: GraithError) -> None:
        self.exit_code = exit_code
        self.error = error


class HeadlessRun:
    def __init__(self, options: AgentOptions, output: str, timeout: float | None) -> None:
        self._options = options
        self._output = output
        self._timeout = timeout
        self._notices: list[str] = []
        self._conversation: Conversation | None = None
        self._spent_before = 0
        self._goals: Goals | None = None

    def run(self, prompt: str, waits_for_input: bool) -> int:
        """Run the turn, print its result and return the exit code.

        Piped standard input is appended to the prompt. Unless `waits_for_input` is set, the pipe is read only
        if it has data by the time that the agent has loaded.
        """
        for number in _ABORT_SIGNALS:
            signal.signal(number, self._raise_aborted)
        signal.setitimer(signal.ITIMER_REAL, self._timeout or 0)
        try:
            prompt = _append_stdin(prompt, reading=waits_for_input)
            factory = AgentFactory(self._options, self._on_event)
            agent = self._build_agent(factory)
            # By now, a program that writes to the pipe has had a second or two to begin.
            if not waits_for_input:
                prompt = _append_stdin(prompt, reading=bool(sys.stdin and select.select([0], [], [], 0)[0]))
            outcome = asyncio.run(self._turn(factory, agent, prompt))
            exit_code = 1 if outcome.error else 0
        except Aborted as aborted:
            outcome, exit_code = TurnOutcome("aborted", error=aborted.error), aborted.exit_code
        except (GraithError, OSError) as raised:
            error = from_os_error(raised) if isinstance(raised, OSError) else raised
            outcome, exit_code = TurnOutcome("failed", error=error), error.exit_code
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._print_result(outcome)
        return exit_code

    def _build_agent(self, factory: AgentFactory) -> BuiltinAgent:
        self._conversation = conversation = factory.first_conversation()
        self._spent_before = len(conversation.spent)
        agent = factory.build_agent(conversation, factory.model_for(conversation), None)
        self._goals = factory.extensions[Goals]
        agent.model.load()
        gc.freeze()
        gc.enable()
        return agent

    async def _turn(self, factory: AgentFactory, agent: BuiltinAgent, text: str) -> TurnOutcome:
        factory.start()
        context, images = agent.context, agent.model.choice.limits.images
        prompt = prompt_with_files(text, context.workspace, context.policy, images, self._on_event)
        turn, signals = asyncio.create_task(agent.turn(prompt)), list[int]()

        def abort(number: int) -> None:
            signals.append(number)
            turn.cancel()

        for number in _ABORT_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, abort, number)
        try:
            await asyncio.wait([turn])
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            await context.jobs.end_all()
            await factory.extensions.close()
        if turn.cancelled():
            self._raise_aborted(signals[0])
        goal = context.extensions[Goals].goal
        if (outcome := turn.result()).error or outcome.text.strip() or (goal and goal.met):
            return outcome
        return TurnOutcome("failed", error=GraithError("no_answer", "the model ended without an answer"))

    def _raise_aborted(self, number: int, frame: object = None) -> NoReturn:
        if number == signal.SIGALRM:
            cause = f"the time limit of {exact_duration(self._timeout or 0)} has passed"
            raise Aborted(124, GraithError("timeout", cause))
        raise Aborted(128 + number, GraithError("interrupted", f"ended by {signal.Signals(number).name}"))

    def _on_event(self, event: events.AgentEvent) -> None:
        match event:
            case events.AgentNotice():
                self._add_notice(event.text)
            case events.Retry():
                self._add_notice(f"{event.error}; trying again in {event.delay_ms / 1000:.1f} s")
            case events.ToolEnd(denied=True):
                self._add_notice(f"{event.name} was denied: {event.output}")
        if self._output == "stream-json":
            fields = {
                key: value
                for key, value in msgspec.to_builtins(event).items()
                if key not in events.PRIVATE_FIELDS
            }
            _print_json(fields | {"at": datetime.now(UTC)})

    def _add_notice(self, text: str) -> None:
        self._notices.append(text)
        if self._output == "text":
            print(f"warning: {inert_line(text)}", file=sys.stderr)

    def _print_result(self, outcome: TurnOutcome) -> None:
        if self._output != "text":
            _print_json(self._json_result(outcome))
        elif outcome.text:
            print(inert_block(outcome.text) if sys.stdout.isatty() else outcome.text, flush=True)
        if outcome.error:
            print(f"gr: {inert_line(str(outcome.error))}", file=sys.stderr)

    def _json_result(self, outcome: TurnOutcome) -> dict[str, object]:
        conversation = self._conversation
        requests = [*filter(is_request, conversation.spent[self._spent_before :])] if conversation else []
        prices = [each.dollars for each in requests]
        return {
            "type": "result",
            "status": outcome.status,
            "result": outcome.text,
            "usage": {
                name: sum(getattr(each, field) for each in requests) for name, field in _USAGE_FIELDS.items()
            },
            "costUsd": None if None in prices else round(sum(filter(None, prices)), 8),
            "turns": len(requests),
            "sessionId": conversation.id
            if conversation and conversation.file and conversation.all_messages
            else None,
            "notices": self._notices[:MAX_NOTICES],
            "error": outcome.error and Error.of(outcome.error),
            "goal": self._goal(),
        }

    def _goal(self) -> dict[str, object] | None:
        if not (self._goals and (goal := self._goals.goal) and self._conversation):
            return None
        left = sum(task.status != "completed" for task in self._conversation.tasks)
        return {
            "met": goal.met,
            "check": goal.check or goal.passed or None,
            "tasksLeft": left,
            "rounds": goal.rounds,
        }


def _append_stdin(prompt: str, reading: bool) -> str:
    if reading and not os.isatty(0):
        try:
            with open(0, encoding="utf-8-sig", closefd=False) as piped:
                prompt = f"{prompt}\n\n{piped.read(MAX_PROMPT + 1)}"
        except UnicodeDecodeError:
            raise GraithError("invalid", "standard input is not UTF-8 text") from None
    if len(prompt.encode(errors="replace")) > MAX_PROMPT:
        hint = "save it in a file, and tell the agent to read that"
        raise GraithError("too_large", "the prompt is over the limit of 256 KiB", hint)
    if not prompt.strip():
        raise GraithError("usage", "there is no prompt", "give one with -p, or on standard input")
    return prompt.strip()


def _print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), separators=(",", ":")), flush=True)
