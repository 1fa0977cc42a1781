"""Runs the model's shell commands in a sandbox, which may be inside that of the agent's session."""

import asyncio
import functools
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import msgspec

from gr.agent.data_dir import agent_home
from gr.agent.runtime import Runtime
from gr.agent.threads import in_thread
from gr.agent.tools import shell
from gr.agent.tools.base import Person, Tool, ToolContext, ToolOffer, ToolOutput
from gr.agent.tools.extension import Extension
from protocol.config.providers import PROVIDERS
from protocol.environment import SOCKET
from protocol.errors import GraithError
from protocol.git import try_git
from protocol.messages.sandbox import ShellSandboxSettings, ShellWrapper
from protocol.text import inert_line

NO, ONCE, FOR_THIS_RUN = "No", "Yes, once", "Yes, and this command from now on in this run"

_DENIED = "permission denied|operation not permitted|read-only file system|EACCES|EPERM|EROFS"
_OFFLINE = (
    "could not resolve|failure in name resolution|network is unreachable|(couldn't|failed to) connect"
    "|name or service not known|nodename nor servname|EAI_AGAIN|ENOTFOUND"
)


class BashOutside(Tool):
    """Ask the person to run a command outside the sandbox, if it needs that and Bash did not ask them."""

    command: Annotated[str, msgspec.Meta(min_length=1, max_length=100_000)]
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3_600_000)] = 120
    run_in_background: bool = False

    effect = "shell"
    deferred = True
    synonyms = {"description": None}

    @property
    def subject(self) -> str:
        return self.command

    @property
    def is_concurrent(self) -> bool:
        return False

    async def resolved(self, context: ToolContext) -> Tool:
        return UnsandboxedCommand(self.command, self.timeout, self.run_in_background)


class UnsandboxedCommand(shell.Bash):
    """Runs a command outside the sandbox, if the person agrees. The rules and hooks for Bash apply."""

    judged_as = "Bash"

    async def run(self, context: ToolContext) -> ToolOutput:
        if not context.person:
            raise GraithError("unattended", "nobody is there to let it out of the sandbox")
        if refusal := await context.extensions[ShellSandboxing].ask_to_exempt(context.person, self.command):
            return ToolOutput(refusal, failed=True)
        return await self.run_under([], context)


class ShellSandboxing(Extension, shell.CommandSandbox):
    tools = [BashOutside]
    follows_subagents = True

    def __init__(self, runtime: Runtime) -> None:
        self.settings = runtime.settings.shell_sandbox
        self.exempt_commands: set[str] = set()
        self._runtime = runtime
        self._wrappers: dict[ShellSandboxSettings, ShellWrapper] = {}
        self._git_dirs = functools.cache(_git_dirs)
        self._plan_lock, self._dialog_lock = asyncio.Lock(), asyncio.Lock()

    @functools.cached_property
    def in_session_sandbox(self) -> bool:
        """Whether the agent runs inside a session's sandbox.

        A variable could be stale, so this asks the system. A partial sandbox refuses to list the folders that
        hold the homes, and in a full one the first process is graith's launcher.
        """
        if SOCKET not in os.environ:
            return False
        try:
            os.listdir("/Users" if sys.platform == "darwin" else "/")
        except OSError as error:
            return isinstance(error, PermissionError)
        try:
            return b"/graithd/sandbox/launcher.py\0" in Path("/proc/1/cmdline").read_bytes()
        except OSError:
            return False

    @property
    def is_possible(self) -> bool:
        """Whether commands can have a sandbox of their own. macOS allows none inside another."""
        return sys.platform == "linux" or not self.in_session_sandbox

    @property
    def is_on(self) -> bool:
        return self.settings.mode != "off" and self.is_possible

    def offers(self) -> list[ToolOffer]:
        return super().offers() if self.is_on else []

    def system_prompt_text(self) -> str:
        if not self.is_on:
            return ""
        writes = "only in the workspace (not .git) and $TMPDIR" if self._allows_writes else "nowhere"
        network = "" if self.settings.network else ", and has no network, not even localhost"
        return (
            f"Bash runs in a sandbox: it can write {writes}{network}. If a task needs more, run the command"
            " anyway: when it is denied, the person is asked to let it out. If they were not asked, use"
            " BashOutside. Never work round the sandbox."
        )

    def footer(self) -> str:
        network = " +net" if self.settings.network else ""
        return f"sandbox: {self.settings.mode}{network}" if self.is_on else ""

    async def wrapper(self, command: str) -> list[str]:
        return (await self.plan()).argv if self.is_on and command not in self.exempt_commands else []

    async def plan(self) -> ShellWrapper:
        """Return the command prefix that runs a shell command in the sandbox, under the current settings.

        The result is cached, so that only the first command waits for `graithd.sandbox.shell` to work it out.
        The person is shown its warnings the first time.
        """
        async with self._plan_lock:
            earlier = self._wrappers.get(request := self._settings_request())
            if not (earlier and _is_current(earlier)):
                self._wrappers[request] = await in_thread(
                    lambda: _ask_graithd(request, self.in_session_sandbox)
                )
                for warning in [] if earlier else self._wrappers[request].warnings:
                    self._runtime.warn(f"the shell sandbox: {warning}")
            return self._wrappers[request]

    async def may_retry_outside(self, context: ToolContext, command: str, output: ToolOutput) -> bool:
        """Ask the person whether to run a failed command again outside the sandbox, and return the answer.

        They are asked only if `output` looks as if the sandbox denied something. If they refuse, or nobody is
        there, a note for the model is added to `output`.
        """
        errors = _DENIED if self.settings.network else f"{_DENIED}|{_OFFLINE}"
        pattern = re.compile(rf"\b({errors})\b", re.IGNORECASE)
        if not (evidence := next(filter(pattern.search, output.text[-20_000:].split("\n")), None)):
            return False
        if not context.person:
            output.text += "\n[sandbox] The sandbox may have denied this, and nobody is there to let it out."
            return False
        if refusal := await self.ask_to_exempt(context.person, command, inert_line(evidence)[-200:]):
            output.text += f"\n{refusal}"
        return not refusal

    async def ask_to_exempt(self, person: Person, command: str, failure: str = "") -> str:
        """Ask the person whether a command may run outside the sandbox.

        Return a refusal for the model, or "" if it may. If they allow it for the whole run, it is added to
        `exempt_commands`.
        """
        shown = "".join(f"\n  {line}" for line in command.split("\n"))
        question = f"Run this outside the sandbox?{shown}"
        if failure:
            question = f"Run this again outside the sandbox?{shown}\nIt failed with: {failure}"
        async with self._dialog_lock:  # Commands that only read run side by side, so several may ask at once.
            if command in self.exempt_commands:
                return ""
            answer = await person.answer(question, [ONCE, FOR_THIS_RUN, NO])
        if answer == FOR_THIS_RUN:
            self.exempt_commands.add(command)
        refusal = f"[sandbox] Asked to let this out of the sandbox, the person said: {answer or NO}"
        return "" if answer in (ONCE, FOR_THIS_RUN) else refusal

    @property
    def _allows_writes(self) -> bool:
        return self.settings.mode == "workspace-write"

    def _settings_request(self) -> ShellSandboxSettings:
        workspace, config = self._runtime.workspace, self._runtime.options.config_path
        folders = workspace.folder, *workspace.added
        git_dirs = [path for folder in (*folders, workspace.root) for path in self._git_dirs(folder)]
        keys = [each.key_variables for each in PROVIDERS.values() if not each.ambient]
        keys += [each.api_key_env for each in self._runtime.settings.providers.values()]
        return ShellSandboxSettings(
            writes=self._allows_writes,
            network=self.settings.network,
            workspace=(*map(str, folders),),
            write_dirs=(*self.settings.write_dirs,),
            frozen=(*dict.fromkeys(git_dirs),),
            hidden=(str(agent_home()), *([os.path.abspath(config)] if config else [])),
            unset=(*" ".join(keys).split(),),
            config=os.path.abspath(config) if config else "",
        )


def _is_current(wrapper: ShellWrapper) -> bool:
    try:
        return all(os.stat(path).st_mtime_ns == changed for path, changed in wrapper.split_folders.items())
    except OSError:
        return False


def _git_dirs(folder: Path) -> list[str]:
    """Return a folder's `.git` and its repository's git directory, which commands must not write.

    `.git` may be a file that only names the real git directory, such as `.bare`. That directory is left out
    if it contains the folder, as a bare repository may contain its worktrees.
    """
    common = (try_git(folder, "rev-parse", "--path-format=absolute", "--git-common-dir") or "/").rstrip("\n")
    return [f"{folder}/.git"] if folder.is_relative_to(common) else [f"{folder}/.git", common]


def _ask_graithd(request: ShellSandboxSettings, is_nested: bool) -> ShellWrapper:
    argv = [sys.executable, "-P", "-E", "-m", "graithd.sandbox.shell", msgspec.json.encode(request).decode()]
    argv += ["--nested"] if is_nested else []
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
    if not done.returncode:
        return msgspec.json.decode(done.stdout, type=ShellWrapper)
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    hint = "no command runs until that is mended, or the person turns the sandbox off"
    raise GraithError("sandbox", f"the shell sandbox cannot be enforced: {cause}", hint)
