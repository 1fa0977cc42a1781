"""Runs a sandboxed built-in agent's dialogs and token refreshes outside its sandbox, with the person's files.

They run in a short-lived process of graith's own, `gr.agent.frontends.unsandboxed`, which gets one request
and sends one reply.
"""

import asyncio
import contextlib
import os
import re
import socket
import sys
import tempfile
import tty
import weakref
from pathlib import Path

from graithd.state.builtin_data import BuiltinData, runs_builtin
from graithd.state.live_session import LiveSession
from graithd.state.sandbox_reach import SandboxReach
from protocol.client import Client
from protocol.environment import AGENT_SETTINGS, without_markers
from protocol.errors import Disconnected, GraithError
from protocol.messages import Error, Message, encode
from protocol.messages.builtin import GetMcpToken, OpenAgentDialog, OutsideResult

TOKEN_TIMEOUT = 90.0

# The process runs git and the person's browser, which find programs and libraries through these.
_SEARCH_PATHS = re.compile(r"(?:|PYTHON|NODE_|GIT_EXEC_|(?:DY)?LD_LIBRARY_)PATH|XDG_(?:DATA|CONFIG)_DIRS")

# A session refreshes one token at a time, so that it cannot start any number of unconfined processes.
_token_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()


def data_of(session: LiveSession) -> BuiltinData:
    """Return the person's data of the built-in agent, or refuse a session that runs another agent."""
    if not runs_builtin(session):
        raise GraithError("forbidden", "only the built-in agent can do this")
    return BuiltinData(session)


def parent_without_keys(session: LiveSession) -> LiveSession | None:
    """Return a sandboxed ancestor that does not have the built-in agent's keys and logins, if there is one.

    A parent can type into its child, and so could have the child print them.
    """
    parent = session.parent
    while parent and parent.record.sandbox:
        if not runs_builtin(parent):
            return parent
        parent = parent.parent
    return None


async def open_dialog(session: LiveSession, request: OpenAgentDialog) -> OutsideResult:
    """Run a dialog on a terminal of its own, which gets the person's keys and no input from any session."""
    data = data_of(session)
    if parent := parent_without_keys(session):
        cause = f"{parent.name}, which started this session, may not have your keys, logins or conversations"
        raise GraithError("forbidden", cause, "do this in a session that you start")
    with contextlib.ExitStack() as stack:
        master, terminal = os.openpty()
        stack.callback(os.close, master)
        stack.callback(os.close, terminal)
        tty.setcbreak(terminal)  # A key that is pasted early must not be echoed.
        stack.enter_context(session.console.showing_dialog(master))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=session.output_folder)))
        result = await _run(session, request, terminal, str(scratch))
        if request.kind == "resume" and result.value:
            await asyncio.to_thread(data.add_conversation, scratch / f"{result.value}.jsonl")
        return result


async def get_mcp_token(session: LiveSession, request: GetMcpToken) -> OutsideResult:
    if parent := parent_without_keys(session):
        raise GraithError("forbidden", f"{parent.name}, which started this session, lacks your MCP logins")
    async with _token_locks.setdefault(session.id, asyncio.Lock()):
        try:
            return await asyncio.wait_for(_run(session, request, asyncio.subprocess.DEVNULL), TOKEN_TIMEOUT)
        except TimeoutError:
            raise GraithError("timeout", "its login could not be refreshed in time") from None


def without_planted_folders(env: dict[str, str], reach: SandboxReach) -> dict[str, str]:
    """Return `env` with no folder in its search paths where an agent could have left a program."""
    env = dict(env)
    for name in [*filter(_SEARCH_PATHS.fullmatch, env)]:
        # An empty list would stand for the working folder, so such a variable is left out.
        if kept := [each for each in env.pop(name).split(os.pathsep) if not reach.can_change(each)]:
            env[name] = os.pathsep.join(kept)
    return env


async def _run(session: LiveSession, request: Message, terminal: int, *args: str) -> OutsideResult:
    reach = SandboxReach(session.services.registry.records.values(), [session.paths.data, session.paths.tmp])
    env = without_planted_folders(without_markers(data_of(session).variables), reach)
    env[AGENT_SETTINGS] = session.services.settings.for_builtin()
    repo = session.record.workspace.repo
    ours, theirs = socket.socketpair()
    with Client(ours) as client:
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-E", "-m", "gr.agent.frontends.unsandboxed", str(theirs.fileno())),
                *args,
                stdin=terminal,
                stdout=terminal,
                pass_fds=[theirs.fileno()],
                env=env,
                # An in-place agent can write this folder, so no program or module may be looked for in it.
                cwd=repo.path if repo and repo.exists else "/",
                start_new_session=True,
            )
        try:
            ours.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(ours, encode(request))
            await process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        try:
            reply = client.next()
        except (Disconnected, BlockingIOError):
            hint = f"see {session.paths.stderr}"
            raise GraithError("failed", "graith's process outside the sandbox failed", hint) from None
    if isinstance(reply, Error):
        raise reply.exception()
    assert isinstance(reply, OutsideResult)
    return reply
