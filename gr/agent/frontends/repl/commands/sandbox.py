"""The /sandbox command, which shows and changes the sandbox for shell commands."""

from typing import Any

from gr.agent.extensions.shell_sandbox import ShellSandboxing
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from protocol.errors import GraithError
from protocol.paths import tilde

_CHANGES: dict[str, tuple[str, Any]] = {
    "on": ("mode", "workspace-write"),
    "off": ("mode", "off"),
    "workspace-write": ("mode", "workspace-write"),
    "read-only": ("mode", "read-only"),
    "network on": ("network", True),
    "network off": ("network", False),
}
_WORDS = [*_CHANGES, "clear", "status"]


@command("sandbox", "[MODE]", immediate=True, completions=lambda _: _WORDS)
async def sandbox(repl: ReplState, text: str) -> None:
    """Confine commands: on, off, read-only, network on|off"""
    sandboxing, text = repl.factory.extensions[ShellSandboxing], " ".join(text.split())
    if text and text not in _WORDS:
        raise GraithError("usage", f"/sandbox does not take {text!r}", f"use one of {', '.join(_WORDS)}")
    if not sandboxing.is_possible:
        return repl.view.say("This session's sandbox holds the agent and all its commands already.", DIM)
    if text == "clear":
        sandboxing.exempt_commands.clear()
    elif text in _CHANGES:
        setattr(sandboxing.settings, *_CHANGES[text])
    if sandboxing.in_session_sandbox:
        repl.view.say("This session's sandbox holds the agent and all its commands.", DIM)
    if not sandboxing.is_on:
        return repl.view.say("The shell sandbox is off. /sandbox on confines commands in this run.", DIM)
    plan = await sandboxing.plan()
    rows = [
        ("Sandbox", sandboxing.settings.mode),
        ("Writes", ", ".join(map(tilde, plan.writable)) or "nowhere"),
        ("Network", "on" if sandboxing.settings.network else "off"),
        *(("Let out", each) for each in sorted(sandboxing.exempt_commands)),
        *(("Warning", each) for each in plan.warnings),
    ]
    return repl.view.say(reports.table(rows))
