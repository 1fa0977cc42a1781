"""Runs one hook command, and parses its reply from its exit code and its output."""

import json
import shutil
from typing import Any

import msgspec

from gr.agent.extensions.hooks.definitions import HookDefinition
from gr.agent.programs import ProgramResult, run_program
from gr.agent.runtime import Runtime
from protocol.errors import GraithError

BLOCKING_EXIT_CODE = 2


class HookSpecificOutput(msgspec.Struct, rename="camel"):
    permission_decision: str = ""
    permission_decision_reason: str = ""
    updated_input: dict[str, Any] | None = None
    additional_context: str = ""


class HookResponse(msgspec.Struct, rename="camel"):
    """The JSON that a hook may print, in Claude Code's format."""

    should_continue: bool = msgspec.field(default=True, name="continue")
    stop_reason: str = ""
    system_message: str = ""
    decision: str = ""
    reason: str = ""
    specific: HookSpecificOutput = msgspec.field(
        default_factory=HookSpecificOutput, name="hookSpecificOutput"
    )

    @property
    def block_reason(self) -> str:
        """The reason why the hook blocks the action, or an empty string if it does not."""
        if self.decision in ("block", "deny") or self.specific.permission_decision == "deny":
            reason = self.specific.permission_decision_reason or self.reason or self.system_message
            return reason or "It gave no reason."
        return ""

    @property
    def allows(self) -> bool:
        return self.decision == "approve" or self.specific.permission_decision == "allow"


async def run_hook(hook: HookDefinition, fields: dict[str, Any], runtime: Runtime) -> HookResponse:
    """Run a hook with `fields` as JSON on its input. A hook that fails gives a warning and an empty reply."""
    argv = [shutil.which("bash") or "/bin/sh", "-c", hook.command]
    env = hook.env | {"CLAUDE_PROJECT_DIR": str(runtime.workspace.root)}
    try:
        done = await run_program(
            argv, runtime.workspace.folder, hook.timeout, json.dumps(fields).encode(), env
        )
        reply = _parse_reply(done, hook.event)
    except GraithError as error:
        runtime.warn(f"the {hook.event} hook `{hook.command[:60]}` failed: {error}")
        return HookResponse()
    if reply.system_message:
        runtime.warn(reply.system_message)
    # A hook with an `if` cannot allow a call, since a rule for git also matches `git status; rm x`.
    if hook.condition and reply.allows and not reply.block_reason:
        reply.decision = reply.specific.permission_decision = ""
    return reply


def _parse_reply(done: ProgramResult, event: str) -> HookResponse:
    if done.code == BLOCKING_EXIT_CODE:
        return HookResponse(decision="block", reason=done.errors)
    if done.code:
        raise GraithError("failed", f"exit code {done.code}: {done.errors[:300]}".removesuffix(": "))
    if not done.output.lstrip().startswith("{"):
        is_context = event in ("SessionStart", "UserPromptSubmit")
        return HookResponse(specific=HookSpecificOutput(additional_context=done.output if is_context else ""))
    try:
        return msgspec.convert(_without_nulls(msgspec.json.decode(done.output)), HookResponse)
    except (ValueError, RecursionError) as error:
        raise GraithError("invalid", f"its JSON is invalid ({error})") from None


def _without_nulls(output: dict[str, Any]) -> dict[str, Any]:
    """Drop the null fields from the JSON that a hook printed.

    Scripts print null for a field that they do not use, and a denial must not be lost as invalid JSON.
    """
    return {
        key: _without_nulls(value) if key == "hookSpecificOutput" and isinstance(value, dict) else value
        for key, value in output.items()
        if value is not None
    }
