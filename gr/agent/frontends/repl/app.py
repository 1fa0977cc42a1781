"""The interactive agent: takes lines and messages in turn, and does one piece of work at a time."""

import asyncio
import contextlib
import importlib
import os
import signal
import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

from gr.agent import events
from gr.agent.budget import amount, total
from gr.agent.context.attachments import prompt_with_files
from gr.agent.context.compaction import size_of
from gr.agent.customization.markdown_file import Page
from gr.agent.daemon_client import Host
from gr.agent.factory import Assembly
from gr.agent.frontends.program_status import State, Status
from gr.agent.frontends.repl import commands, theme
from gr.agent.frontends.repl.ansi import BOLD, DIM, RED, paint
from gr.agent.frontends.repl.completion import PrivateHistory, PromptCompleter
from gr.agent.frontends.repl.dialogs import Dialogs
from gr.agent.frontends.repl.input_queue import Backlog, Line
from gr.agent.frontends.repl.screen import Controls, Rows, Screen
from gr.agent.frontends.repl.state import Sitting
from gr.agent.frontends.repl.status_line import StatusLine
from gr.agent.frontends.repl.turn_view import View
from gr.agent.history.entries import Prompt
from gr.agent.loop import Agent
from gr.agent.options import MAX_PROMPT, Options
from gr.agent.threads import in_thread
from gr.agent.tools.extension import Extensions
from gr.agent.tools.outputs import Outputs
from gr.agent.tools.processes import Jobs, end
from protocol import __version__
from protocol.config.schema import PermissionMode
from protocol.errors import GraithError, from_os_error
from protocol.paths import tilde
from protocol.text import counted

FRAME = 0.125
_NEXT_MODE: dict[PermissionMode, PermissionMode] = {"default": "acceptEdits", "acceptEdits": "plan"}


def converse(options: Options, first_prompt: str) -> NoReturn:
    # Without Python's tidying up, which a thread that is still importing would trip over.
    os._exit(asyncio.run(Repl(options).run(first_prompt)))


def _import_the_rest() -> None:
    importlib.import_module("gr.agent.extensions.catalog")
    commands.every()


class Repl:
    def __init__(self, options: Options) -> None:
        theme.use(options.settings.theme)
        self._backlog = Backlog()
        self._work: asyncio.Task[State] | None = None
        self._working_since = 0.0
        self._usage = ""
        self._own_jobs = Jobs()
        self._exit_code = 0
        self._extensions = Extensions()  # Until the prompt is up.
        self._theirs: dict[str, Page] = {}
        self._host = Host() if options.hosted else None
        self._screen = Screen(
            Controls(
                self._submit, self._interrupt, self._next_mode, self._leave, self._progress, self._footer
            ),
            PromptCompleter(options.folder, self._summaries, self._words_after),
            PrivateHistory() if options.save else None,
        )
        self._view, self._status = View(self._screen), Status(self._screen.send)
        dialogs = Dialogs(
            self._screen, self._view, self._status, self._host, self._interrupt, self._clock_stopped
        )
        assembly = Assembly(options, self._on_event)
        self._sitting: Sitting = Sitting(assembly, assembly.first_conversation(), dialogs, self._host)
        self._status_line = StatusLine(self._sitting, self._screen.app.invalidate)

    async def run(self, first_prompt: str) -> int:
        sitting, app = self._sitting, self._screen.app
        for number in signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, self._leave, 128 + number)
        place = f"{tilde(sitting.assembly.workspace.folder)} · /help lists the commands"
        heading = f"{paint(f'graith {__version__}', BOLD)} {paint(place, DIM)}"
        last: State = "error"
        try:
            async with asyncio.TaskGroup() as tasks:
                painted = asyncio.Event()
                app.after_render += lambda _: painted.set()
                servers = [
                    tasks.create_task(self._serve(first_prompt, painted)),
                    tasks.create_task(self._listen()),
                ]
                # Raw before anything is shown, or an Enter that answers the heading would become Ctrl+J.
                with contextlib.suppress(EOFError), app.input.raw_mode():
                    self._screen.print(heading)
                    await app.run_async(set_exception_handler=False)
                for task in servers:
                    task.cancel()
            last = "clear"
        finally:
            await self._own_jobs.end_all()
            await sitting.close()
            await self._extensions.close()
            with contextlib.suppress(OSError):  # The terminal may be gone.
                self._status.report(last)
                if sitting.conversation.file and sitting.conversation.record and not self._host:
                    self._view.say(f"To go on: gr agent --resume {sitting.conversation.id}", DIM)
        return self._exit_code

    async def _serve(self, first_prompt: str, painted: asyncio.Event) -> None:
        await painted.wait()  # So that nothing is loaded before the prompt takes typing.
        await self._begin(first_prompt)
        self._screen.app.create_background_task(self._status_line.run())
        state: State = "idle"
        while True:
            self._recount(self._sitting.ready)
            self._screen.app.invalidate()
            if not self._backlog and state != self._status.state:
                self._status.report(state)
            await self._backlog.wait()
            if self._backlog.is_next("report"):
                await self._report(self._backlog.lines.popleft())
            else:
                state = await self._do_next()

    async def _begin(self, first_prompt: str) -> None:
        self._sitting.announce()
        self._status.report("working" if first_prompt else "idle")
        self._view.replay(self._sitting.conversation.record)
        await in_thread(_import_the_rest)
        self._sitting.assembly.start()
        self._theirs = self._sitting.assembly.library.typeable  # Here, since completion runs in a thread.
        self._extensions = self._sitting.assembly.extensions
        if first_prompt:  # Never a command: it may come from another agent.
            self._backlog.lines.appendleft(Line(first_prompt))
        try:
            self._sitting.ensure_agent()
        except GraithError as error:
            self._view.say(f"{error.message[0].upper()}{error.message[1:]}. /provider sets one up.")
            self._backlog.lines.appendleft(Line("/provider", "command"))

    async def _do_next(self) -> State:
        self._status.report("working")
        self._work = work = asyncio.create_task(self._take_next())
        self._working_since = time.monotonic()
        try:
            while not (await asyncio.wait([work], timeout=FRAME))[0]:
                self._screen.app.invalidate()
        finally:
            work.cancel()
            await asyncio.wait([work])
            self._work = None
        if work.cancelled():
            self._view.say("Interrupted.", DIM)
        if work.cancelled() or work.result() == "error":
            self._hand_back(self._backlog.withdraw())
        return "idle" if work.cancelled() else work.result()

    def _hand_back(self, lines: list[Line]) -> None:
        """They counted on its success. Only prompts go back: under a `!` line, prose would be run."""
        self._screen.put_back("\n".join(line.text for line in lines if line.kind == "prompt"))
        for line in lines:
            if line.kind != "prompt":
                self._view.say(f"Not run: {line.text}", DIM)

    async def _listen(self) -> None:
        with contextlib.suppress(GraithError):  # The session is ending.
            while self._host:
                await self._host.await_mail()
                self._backlog.note_mail()

    async def _take_next(self) -> State:
        with self._errors_shown():
            if not self._backlog.lines:
                return await self._turn() if await self._take_mail() else "idle"
            if self._backlog.is_next("prompt"):
                self._sitting.ensure_agent()  # Before it is taken, so that with no model it is handed back.
            text, kind = self._backlog.lines.popleft()
            self._view.prompt(text)
            if kind == "shell":
                await self._run_own(text[1:])
                return "idle"
            prompt = await self._run_command(text) if kind == "command" else text
            return await self._turn(self._prompt(prompt)) if prompt else "idle"
        return "error"

    async def _turn(self, *prompts: Prompt) -> State:
        agent = self._sitting.agent
        agent.between_steps = self._between_steps
        outcome = await agent.turn(*prompts)
        if outcome.error:
            raise outcome.error
        if not outcome.text.strip():
            self._view.say("(It ended without an answer.)", DIM)
        return "done"

    async def _between_steps(self) -> None:
        while self._backlog.is_next("prompt"):
            self._view.prompt(text := self._backlog.lines.popleft().text)
            await self._sitting.agent.take(self._prompt(text))
        await self._take_mail()
        self._recount(self._sitting.ready)

    async def _take_mail(self) -> bool:
        waiting = self._backlog.take_mail()
        posts = await self._host.take_mail(self._sitting.agent.bench) if self._host and waiting else []
        for post in posts:
            self._view.say(f"✉ {post.sender_name}: {post.body[:500]}{'…' * (len(post.body) > 500)}", DIM)
        return bool(posts)

    def _prompt(self, text: str) -> Prompt:
        agent = self._sitting.agent
        return prompt_with_files(
            text, agent.bench.workspace, agent.bench.policy, agent.model.choice.limits.images, self._on_event
        )

    async def _run_command(self, line: str) -> str | None:
        name, *argument = line[1:].split(maxsplit=1)
        try:
            return await commands.find(name).run(self._sitting, "".join(argument))
        except commands.Leave:
            self._leave()
            return None
        finally:
            self._sitting.save_setup()

    async def _run_own(self, command: str) -> None:
        job = self._own_jobs.start(command, self._sitting.assembly.workspace.folder, {})
        try:
            await job.wait(None)
        except asyncio.CancelledError:
            await end(job)
            raise
        finally:
            output = "\n".join(
                filter(None, [job.take_output(), f"Exit code {job.exit_code}" * bool(job.exit_code)])
            )
            self._screen.print(paint(output or "(No output.)", indent="  "))
        outputs = self._sitting.ready.bench.outputs if self._sitting.ready else Outputs()
        note = f"[graith] The person ran: {command}\n{outputs.bounded(output)}"
        self._sitting.conversation.add(Prompt(note, typed=False))

    def _submit(self, text: str) -> None:
        with self._errors_shown():
            if len(text.encode(errors="replace")) > MAX_PROMPT:
                raise GraithError("too_large", "the prompt is over the limit of 256 KiB", "Up brings it back")
            line = Line.typed(text, self._sitting.assembly.library.typeable)
            if (
                line.kind == "report"
                and self._work
                and all(each.kind == "prompt" for each in self._backlog.lines)
            ):
                self._screen.app.create_background_task(self._report(line))
            else:
                self._backlog.add(line)

    async def _report(self, line: Line) -> None:
        self._view.prompt(line.text)
        with self._errors_shown():
            await self._run_command(line.text)
        self._screen.app.invalidate()

    def _interrupt(self) -> bool:
        return bool(self._work and (self._work.cancelling() or self._work.cancel()))

    def _leave(self, exit_code: int = 0) -> None:
        if self._screen.app.is_running and not self._screen.app.is_done:
            self._exit_code = exit_code
            self._screen.app.exit()

    def _next_mode(self) -> None:
        self._sitting.policy.switch_to(_NEXT_MODE.get(self._sitting.policy.mode, "default"))
        with self._errors_shown():
            self._sitting.save_setup()

    def _clock_stopped(self) -> contextlib.AbstractContextManager[None]:
        return self._sitting.ready.meter.paused() if self._sitting.ready else contextlib.nullcontext()

    def _on_event(self, event: events.Event) -> None:
        self._view.on_event(event)
        if self._host and isinstance(event, events.ToolStart):
            self._host.using(event.name)

    def _recount(self, agent: Agent | None) -> None:
        """Not at each repaint, since it goes through the whole conversation."""
        self._usage = ""
        if agent and agent.conversation.record:
            self._usage = f"{size_of(agent.request()) / agent.model.context_window:.0%} of context"
            dollars = total(agent.conversation.spent)["dollars"]
            self._usage += f" · {amount('dollars', dollars)}" if dollars else ""

    def _summaries(self) -> dict[str, str]:
        theirs = {name: page.description[:80] for name, page in self._theirs.items()}
        own = {name: command.summary for name, command in commands.every().items()}
        return own | theirs | own

    def _words_after(self, name: str) -> Iterable[str]:
        command = commands.every().get(name)
        return command.words(self._sitting) if command else ()

    def _progress(self) -> Rows:
        queued = [
            ("dim", f"> {line.text.splitlines()[0][: self._screen.width - 14]} (queued)")
            for line in self._backlog.lines
        ]
        return [*self._view.progress(self._working_since), *queued[-3:]] if self._work else []

    def _footer(self) -> list[str]:
        agent, sitting = self._sitting.ready, self._sitting
        jobs = agent and agent.bench.jobs.running
        mode = "" if sitting.policy.mode == "default" else sitting.policy.mode
        parts = mode, str(agent.model.choice) if agent else "no model", sitting.settings.effort, self._usage
        added = (each.footer() for each in self._extensions)
        own = " · ".join(filter(None, [*parts, counted(len(jobs), "job") if jobs else "", *added]))
        return [own, *self._status_line.rows]

    @contextlib.contextmanager
    def _errors_shown(self) -> Iterator[None]:
        try:
            yield
        except (GraithError, OSError, ValueError) as error:
            self._view.say(f"error: {from_os_error(error) if isinstance(error, OSError) else error}", RED)
