"""Runs one hook, and reads what it says by its exit code and its output."""

import json
import shutil
from typing import Any

import msgspec

from gr.agent.extensions.hooks.definitions import Hook
from gr.agent.programs import Finished, run_program
from gr.agent.runtime import Run
from protocol.errors import GraithError

BLOCKING = 2


class Specific(msgspec.Struct, rename="camel"):
    permission_decision: str = ""
    permission_decision_reason: str = ""
    updated_input: dict[str, Any] | None = None
    additional_context: str = ""


class Reply(msgspec.Struct, rename="camel"):
    goes_on: bool = msgspec.field(default=True, name="continue")
    stop_reason: str = ""
    system_message: str = ""
    decision: str = ""
    reason: str = ""
    specific: Specific = msgspec.field(default_factory=Specific, name="hookSpecificOutput")

    @property
    def objection(self) -> str:
        if self.decision in ("block", "deny") or self.specific.permission_decision == "deny":
            reason = self.specific.permission_decision_reason or self.reason or self.system_message
            return reason or "It gave no reason."
        return ""

    @property
    def allows(self) -> bool:
        return self.decision == "approve" or self.specific.permission_decision == "allow"


async def ask(hook: Hook, fields: dict[str, Any], run: Run) -> Reply:
    argv = [shutil.which("bash") or "/bin/sh", "-c", hook.command]
    env = hook.env | {"CLAUDE_PROJECT_DIR": str(run.workspace.root)}
    try:
        done = await run_program(argv, run.workspace.folder, hook.timeout, json.dumps(fields).encode(), env)
        reply = _reply_of(done, hook.event)
    except GraithError as error:
        run.warn(f"the {hook.event} hook `{hook.command[:60]}` failed: {error}")
        return Reply()
    if reply.system_message:
        run.warn(reply.system_message)
    if hook.condition and reply.allows and not reply.objection:  # `if` also matches `git status; rm x`.
        reply.decision = reply.specific.permission_decision = ""
    return reply


def _reply_of(done: Finished, event: str) -> Reply:
    if done.code == BLOCKING:
        return Reply(decision="block", reason=done.errors)
    if done.code:
        raise GraithError("failed", f"exit code {done.code}: {done.errors[:300]}".removesuffix(": "))
    if not done.output.lstrip().startswith("{"):
        is_context = event in ("SessionStart", "UserPromptSubmit")
        return Reply(specific=Specific(additional_context=done.output if is_context else ""))
    try:
        return msgspec.convert(_without_nulls(msgspec.json.decode(done.output)), Reply)
    except (ValueError, RecursionError) as error:
        raise GraithError("invalid", f"its JSON is invalid ({error})") from None


def _without_nulls(said: dict[str, Any]) -> dict[str, Any]:
    """Scripts print them for what they have nothing to say of, and a denial must not be lost over one."""
    return {
        key: _without_nulls(value) if key == "hookSpecificOutput" and isinstance(value, dict) else value
        for key, value in said.items()
        if value is not None
    }
