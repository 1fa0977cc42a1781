"""Handles the hooks by which an agent reports its status and asks for approvals."""

import asyncio
import os
import re
from collections.abc import Callable

from graithd.sandbox.grants import covering_grant
from graithd.sessions.command_line import instruction
from graithd.state.agent_status.approvals import PendingApproval
from graithd.state.agent_status.monitor import Monitor
from graithd.state.live_session import LiveSession
from protocol.messages.hooks import HEARTBEAT, Hook, HookReply

_CONVERSATION_ID = re.compile(r"\w[\w.-]{0,127}")  # The id becomes an argument, and a part of a file's name.


async def on_hook(session: LiveSession, hook: Hook, heartbeat: Callable[[], None]) -> HookReply:
    """Pass an agent's hook event to the session's monitor, and return the reply for the hook.

    A permission request waits here for the person's decision. Any other event may store the conversation id
    that it reports.
    """
    monitor, config = session.monitor, session.config
    if not session.launch:
        return HookReply()
    ask = monitor.on_hook(hook)
    if ask:
        if config.approvals.mode == "notify" or (ask.hidden and session.viewers):
            monitor.approvals.release_hook(ask)
        return await _await_decision(monitor, ask, config.approvals.timeout, heartbeat)
    await asyncio.shield(_store_conversation(session, hook))
    agent = config.agents.get(session.record.agent)
    wanted = hook.event == "SessionStart" and agent and agent.instructions
    return HookReply(context=instruction(session) if wanted else "")


async def _await_decision(
    monitor: Monitor, ask: PendingApproval, timeout: float, heartbeat: Callable[[], None]
) -> HookReply:
    """Wait for the person's answer to an approval, and return it as the reply for the agent's hook.

    After `timeout` seconds the reply has no decision, so the agent shows its own dialog.
    """
    if not (decided := ask.hook):
        return HookReply()
    timer = asyncio.get_running_loop().call_later(timeout or 1e9, monitor.approvals.release_hook, ask)
    try:
        while not decided.done():
            heartbeat()
            await asyncio.wait([decided], timeout=HEARTBEAT)
        return decided.result()
    finally:
        timer.cancel()
        if not decided.done():  # The agent has ended the hook, so it no longer waits for this answer.
            monitor.approvals.close([ask])
            monitor.update()


async def _store_conversation(session: LiveSession, hook: Hook) -> None:
    """Store the conversation id and the transcript path that a hook reports, if they are new."""
    record = session.record
    names_conversation = hook.event in ("SessionStart", "UserPromptSubmit", "Stop") and not hook.subagent
    if not (names_conversation and hook.conversation and _CONVERSATION_ID.fullmatch(hook.conversation)):
        return
    if record.sandbox and not covering_grant(
        [str(session.sandbox.home)], os.path.normpath(hook.transcript or "")
    ):
        # The daemon reads this file, so a sandboxed agent must not point it outside its home.
        hook.transcript = None
    if hook.conversation != record.agent_session_id:
        await session.observe(
            agent_session_id=hook.conversation, transcript=hook.transcript, fork_source=None
        )
    elif hook.transcript and hook.transcript != record.transcript:
        await session.observe(transcript=hook.transcript)
