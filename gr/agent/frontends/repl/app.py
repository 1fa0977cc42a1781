"""The interactive agent's main loop, which handles typed lines and inbox messages one at a time."""

import asyncio
import contextlib
import importlib
import os
import signal
import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

from gr.agent import events
from gr.agent.budget import format_amount, total_by_unit
from gr.agent.context.attachments import prompt_with_files
from gr.agent.context.compaction import request_tokens
from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.daemon_client import DaemonClient
from gr.agent.factory import AgentFactory
from gr.agent.frontends.program_status import ProgramState, ProgramStatusReporter
from gr.agent.frontends.repl import commands, theme
from gr.agent.frontends.repl.ansi import BOLD, DIM, RED, styled
from gr.agent.frontends.repl.completion import PrivateHistory, PromptCompleter
from gr.agent.frontends.repl.dialogs import TerminalDialogs
from gr.agent.frontends.repl.input_queue import InputLine, InputQueue
from gr.agent.frontends.repl.screen import ReplScreen, ScreenCallbacks, StyledRows
from gr.agent.frontends.repl.state import ReplState
from gr.agent.frontends.repl.status_line import CustomStatusLine
from gr.agent.frontends.repl.turn_view import TurnView
from gr.agent.history.entries import Prompt
from gr.agent.loop import BuiltinAgent
from gr.agent.options import MAX_PROMPT, AgentOptions
from gr.agent.threads import in_thread
from gr.agent.tools.extension import Extensions
from gr.agent.tools.output_store import OutputStore
from gr.agent.tools.shell_jobs import ShellJobs, end_jobs
from protocol import __version__
from protocol.config.schema import PermissionMode
from protocol.errors import GraithError, from_os_error
from protocol.paths import tilde
from protocol.text import counted

FRAME_SECONDS = 0.125
_NEXT_MODE: dict[PermissionMode, PermissionMode] = {"default": "acceptEdits", "acceptEdits": "plan"}


def run_repl(options: AgentOptions, first_prompt: str) -> NoReturn:
    """Run the interactive agent, and exit the process when it ends."""
    # Skip the interpreter's shutdown, which would break a thread that is still importing.
    os._exit(asyncio.run(Repl(options).run(first_prompt)))


def _import_deferred_modules() -> None:
    importlib.import_module("gr.agent.extensions.catalog")
    commands.all_commands()


class Repl:
    """Connects the screen, the input queue and the agent."""

    def __init__(self, options: AgentOptions) -> None:
        theme.use(options.settings.theme)
        self._queue = InputQueue()
        self._work: asyncio.Task[ProgramState] | None = None
        self._working_since = 0.0
        self._usage = ""
        self._shell_jobs = ShellJobs()
        self._exit_code = 0
        self._extensions = Extensions()  # The extensions are loaded only once the prompt is showing.
        self._custom_commands: dict[str, MarkdownFile] = {}
        self._daemon = DaemonClient() if options.in_session else None
        self._screen = ReplScreen(
            ScreenCallbacks(
                self._submit, self._interrupt, self._next_mode, self._exit, self._progress, self._footer
            ),
            PromptCompleter(options.folder, self._summaries, self._argument_completions),
            PrivateHistory() if options.save else None,
        )
        self._view, self._status = TurnView(self._screen), ProgramStatusReporter(self._screen.send)
        dialogs = TerminalDialogs(
            self._screen, self._view, self._status, self._daemon, self._interrupt, self._pause_clock
        )
        factory = AgentFactory(options, self._on_event)
        self._state: ReplState = ReplState(factory, factory.first_conversation(), dialogs, self._daemon)
        self._status_line = CustomStatusLine(self._state, self._screen.app.invalidate)

    async def run(self, first_prompt: str) -> int:
        repl, app = self._state, self._screen.app
        for number in signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, self._exit, 128 + number)
        place = f"{tilde(repl.factory.workspace.folder)} · /help lists the commands"
        heading = f"{styled(f'graith {__version__}', BOLD)} {styled(place, DIM)}"
        last: ProgramState = "error"
        try:
            async with asyncio.TaskGroup() as tasks:
                rendered = asyncio.Event()
                app.after_render += lambda _: rendered.set()
                loops = [
                    tasks.create_task(self._process_queue(first_prompt, rendered)),
                    tasks.create_task(self._watch_inbox()),
                ]
                # Enter raw mode before printing, or an Enter typed at the heading would arrive as Ctrl+J.
                with contextlib.suppress(EOFError), app.input.raw_mode():
                    self._screen.print(heading)
                    await app.run_async(set_exception_handler=False)
                for task in loops:
                    task.cancel()
            last = "clear"
        finally:
            await self._shell_jobs.end_all()
            await repl.close()
            await self._extensions.close()
            with contextlib.suppress(OSError):  # The terminal may be gone.
                self._status.report(last)
                if repl.conversation.file and repl.conversation.all_messages and not self._daemon:
                    self._view.say(f"To go on: gr agent --resume {repl.conversation.id}", DIM)
        return self._exit_code

    async def _process_queue(self, first_prompt: str, rendered: asyncio.Event) -> None:
        await rendered.wait()  # Load nothing until the prompt accepts typing.
        await self._finish_startup(first_prompt)
        self._screen.app.create_background_task(self._status_line.run())
        state: ProgramState = "idle"
        while True:
            self._update_usage(self._state.agent_if_ready)
            self._screen.app.invalidate()
            if not self._queue and state != self._status.state:
                self._status.report(state)
            await self._queue.wait()
            if self._queue.is_next("immediate"):
                await self._run_immediate(self._queue.lines.popleft())
            else:
                state = await self._run_next()

    async def _finish_startup(self, first_prompt: str) -> None:
        self._state.announce()
        self._status.report("working" if first_prompt else "idle")
        self._view.replay(self._state.conversation.all_messages)
        await in_thread(_import_deferred_modules)
        self._state.factory.start()
        # Load the custom commands here, since completion runs in another thread.
        self._custom_commands = self._state.factory.customizations.slash_commands
        self._extensions = self._state.factory.extensions
        if first_prompt:  # The first prompt is never run as a command, since it may come from another agent.
            self._queue.lines.appendleft(InputLine(first_prompt))
        try:
            self._state.ensure_agent()
        except GraithError as error:
            self._view.say(f"{error.message[0].upper()}{error.message[1:]}. /provider sets one up.")
            self._queue.lines.appendleft(InputLine("/provider", "command"))

    async def _run_next(self) -> ProgramState:
        """Handle the next line or message in a task that Esc can cancel, and animate the spinner."""
        self._status.report("working")
        self._work = work = asyncio.create_task(self._handle_next())
        self._working_since = time.monotonic()
        try:
            while not (await asyncio.wait([work], timeout=FRAME_SECONDS))[0]:
                self._screen.app.invalidate()
        finally:
            work.cancel()
            await asyncio.wait([work])
            self._work = None
        if work.cancelled():
            self._view.say("Interrupted.", DIM)
        if work.cancelled() or work.result() == "error":
            self._return_to_draft(self._queue.take_lines())
        return "idle" if work.cancelled() else work.result()

    def _return_to_draft(self, lines: list[InputLine]) -> None:
        """Put queued prompts back in the input box, after a turn or command has failed or been stopped.

        Slash commands and `!` shell lines are dropped, and shown as not run. The lines are joined into one
        draft, so a `!` line at its top would make the prompts under it run in the shell.
        """
        self._screen.prepend_to_draft("\n".join(line.text for line in lines if line.kind == "prompt"))
        for line in lines:
            if line.kind != "prompt":
                self._view.say(f"Not run: {line.text}", DIM)

    async def _watch_inbox(self) -> None:
        with contextlib.suppress(GraithError):  # The session is ending.
            while self._daemon:
                await self._daemon.await_mail()
                self._queue.note_mail()

    async def _handle_next(self) -> ProgramState:
        with self._showing_errors():
            if not self._queue.lines:
                return await self._turn() if await self._take_mail() else "idle"
            if self._queue.is_next("prompt"):
                # Check before taking the line, so that it returns to the input box if there is no model.
                self._state.ensure_agent()
            text, kind = self._queue.lines.popleft()
            self._view.prompt(text)
            if kind == "shell":
                await self._run_shell_command(text[1:])
                return "idle"
            prompt = await self._run_command(text) if kind == "command" else text
            return await self._turn(self._prompt(prompt)) if prompt else "idle"
        return "error"

    async def _turn(self, *prompts: Prompt) -> ProgramState:
        agent = self._state.agent
        agent.between_steps = self._between_steps
        outcome = await agent.turn(*prompts)
        if outcome.error:
            raise outcome.error
        if not outcome.text.strip():
            self._view.say("(It ended without an answer.)", DIM)
        return "done"

    async def _between_steps(self) -> None:
        """Give the model the prompts and messages that have arrived during the turn."""
        while self._queue.is_next("prompt"):
            self._view.prompt(text := self._queue.lines.popleft().text)
            await self._state.agent.add_prompt(self._prompt(text))
        await self._take_mail()
        self._update_usage(self._state.agent_if_ready)

    async def _take_mail(self) -> bool:
        waiting = self._queue.take_mail()
        posts = await self._daemon.take_mail(self._state.agent.context) if self._daemon and waiting else []
        for post in posts:
            body = f"{post.body[:500]}…" if len(post.body) > 500 else post.body
            self._view.say(f"✉ {post.sender_name}: {body}", DIM)
        return bool(posts)

    def _prompt(self, text: str) -> Prompt:
        agent = self._state.agent
        return prompt_with_files(
            text,
            agent.context.workspace,
            agent.context.policy,
            agent.model.choice.limits.images,
            self._on_event,
        )

    async def _run_command(self, line: str) -> str | None:
        name, *argument = line[1:].split(maxsplit=1)
        try:
            return await commands.find(name).run(self._state, "".join(argument))
        except commands.ExitRepl:
            self._exit()
            return None
        finally:
            self._state.save_setup()

    async def _run_shell_command(self, command: str) -> None:
        """Run a shell command typed after `!`, show its output, and add both to the conversation."""
        job = self._shell_jobs.start(command, self._state.factory.workspace.folder, {})
        try:
            await job.wait(None)
        except asyncio.CancelledError:
            await end_jobs(job)
            raise
        finally:
            ending = f"Exit code {job.exit_code}" if job.exit_code else ""
            output = "\n".join(filter(None, [job.take_output(), ending]))
            self._screen.print(styled(output or "(No output.)", indent="  "))
        outputs = self._state.agent_if_ready.context.outputs if self._state.agent_if_ready else OutputStore()
        note = f"[graith] The person ran: {command}\n{outputs.shorten(output)}"
        self._state.conversation.add(Prompt(note, typed=False))

    def _submit(self, text: str) -> None:
        with self._showing_errors():
            if len(text.encode(errors="replace")) > MAX_PROMPT:
                raise GraithError("too_large", "the prompt is over the limit of 256 KiB", "Up brings it back")
            line = InputLine.parse(text, self._state.factory.customizations.slash_commands)
            if (
                line.kind == "immediate"
                and self._work
                and all(each.kind == "prompt" for each in self._queue.lines)
            ):
                self._screen.app.create_background_task(self._run_immediate(line))
            else:
                self._queue.add(line)

    async def _run_immediate(self, line: InputLine) -> None:
        self._view.prompt(line.text)
        with self._showing_errors():
            await self._run_command(line.text)
        self._screen.app.invalidate()

    def _interrupt(self) -> bool:
        """Cancel the work in progress, and return whether there was any."""
        return bool(self._work and (self._work.cancelling() or self._work.cancel()))

    def _exit(self, exit_code: int = 0) -> None:
        if self._screen.app.is_running and not self._screen.app.is_done:
            self._exit_code = exit_code
            self._screen.app.exit()

    def _next_mode(self) -> None:
        self._state.policy.switch_to(_NEXT_MODE.get(self._state.policy.mode, "default"))
        with self._showing_errors():
            self._state.save_setup()

    def _pause_clock(self) -> contextlib.AbstractContextManager[None]:
        return (
            self._state.agent_if_ready.meter.paused()
            if self._state.agent_if_ready
            else contextlib.nullcontext()
        )

    def _on_event(self, event: events.AgentEvent) -> None:
        self._view.on_event(event)
        if self._daemon and isinstance(event, events.ToolStart):
            self._daemon.report_tool_use(event.name)

    def _update_usage(self, agent: BuiltinAgent | None) -> None:
        """Recompute the footer's text for how full the context window is, and what the conversation has cost.

        This reads the whole conversation, so it is not done at each repaint.
        """
        self._usage = ""
        if agent and agent.conversation.all_messages:
            self._usage = f"{request_tokens(agent.request()) / agent.model.context_window:.0%} of context"
            dollars = total_by_unit(agent.conversation.spent)["dollars"]
            self._usage += f" · {format_amount('dollars', dollars)}" if dollars else ""

    def _summaries(self) -> dict[str, str]:
        """Return a line of description for each slash command, by name, for the completion menu.

        Built-in commands come first, and hide a custom command of the same name.
        """
        custom = {name: file.description[:80] for name, file in self._custom_commands.items()}
        built_in = {name: command.summary for name, command in commands.all_commands().items()}
        return built_in | custom | built_in

    def _argument_completions(self, name: str) -> Iterable[str]:
        command = commands.all_commands().get(name)
        return command.completions(self._state) if command else ()

    def _progress(self) -> StyledRows:
        queued = [
            ("dim", f"> {line.text.splitlines()[0][: self._screen.width - 14]} (queued)")
            for line in self._queue.lines
        ]
        return [*self._view.progress(self._working_since), *queued[-3:]] if self._work else []

    def _footer(self) -> list[str]:
        agent, repl = self._state.agent_if_ready, self._state
        jobs = agent and agent.context.jobs.running
        mode = "" if repl.policy.mode == "default" else repl.policy.mode
        parts = mode, str(agent.model.choice) if agent else "no model", repl.settings.effort, self._usage
        added = (each.footer() for each in self._extensions)
        built_in = " · ".join(filter(None, [*parts, counted(len(jobs), "job") if jobs else "", *added]))
        return [built_in, *self._status_line.rows]

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except (GraithError, OSError, ValueError) as error:
            self._view.say(f"error: {from_os_error(error) if isinstance(error, OSError) else error}", RED)
