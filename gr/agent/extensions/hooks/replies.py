"""What a hook says, by its exit code and its output."""

from typing import Any, Literal

import msgspec

from gr.agent.programs import Finished
from protocol.errors import GraithError

BLOCKING = 2


class Specific(msgspec.Struct, rename="camel"):
    permission_decision: Literal["allow", "deny", "ask"] | None = None
    permission_decision_reason: str = ""
    updated_input: dict[str, Any] | None = None
    additional_context: str = ""


class Reply(msgspec.Struct, rename="camel"):
    goes_on: bool = msgspec.field(default=True, name="continue")
    stop_reason: str = ""
    system_message: str = ""
    decision: str | None = None
    reason: str = ""
    specific: Specific = msgspec.field(default_factory=Specific, name="hookSpecificOutput")

    @property
    def objection(self) -> str:
        if self.decision == "block" or self.specific.permission_decision == "deny":
            return self.specific.permission_decision_reason or self.reason or "It gave no reason."
        return ""


def reply_of(done: Finished, event: str) -> Reply:
    if done.code == BLOCKING:
        return Reply(decision="block", reason=done.errors)
    if done.code:
        raise GraithError("failed", f"exit code {done.code}: {done.errors[:300]}".removesuffix(": "))
    if not done.output.lstrip().startswith("{"):
        is_context = event in ("SessionStart", "UserPromptSubmit")
        return Reply(specific=Specific(additional_context=done.output if is_context else ""))
    try:
        return msgspec.json.decode(done.output, type=Reply)
    except ValueError as error:
        raise GraithError("invalid", f"its JSON is invalid ({error})") from None
