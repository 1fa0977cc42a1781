"""The slash commands that set what the agent may do: /permissions and /plan."""

from typing import cast, get_args

from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from gr.agent.outside import is_sandboxed
from gr.agent.permissions.rules import PermissionRule
from protocol.config.schema import PermissionMode
from protocol.errors import GraithError

MODES = get_args(PermissionMode)

PERMISSION_VERBS = [*MODES, "allow", "deny", "remove", "clear"]


@command("permissions", "[MODE]", immediate=True, completions=lambda _: PERMISSION_VERBS)
async def permissions(repl: ReplState, text: str) -> None:
    """Set the mode; or allow, deny or remove RULE; or clear"""
    verb, _, rule = text.partition(" ")
    repl.policy.grants.refresh()
    if text in MODES:
        repl.policy.switch_to(cast(PermissionMode, text))
    elif verb in ("allow", "deny"):
        repl.policy.grants.save([PermissionRule.parse(rule)], "everywhere" if verb == "allow" else "denied")
        if is_sandboxed():
            repl.view.say("It is saved for this repository's sandboxed sessions.", DIM)
    elif verb == "remove":
        repl.policy.grants.remove(PermissionRule.parse(rule))
    elif verb == "clear":
        repl.policy.grants.forget_answers()
    elif text:
        raise GraithError(
            "usage", f"/permissions does not take {verb!r}", f"use one of {', '.join(PERMISSION_VERBS)}"
        )
    repl.view.say(reports.permissions(repl.policy))


@command("plan", "[TASK]")
async def plan(repl: ReplState, text: str) -> str:
    """Only read and plan; again, to stop"""
    planning = bool(text) or repl.policy.mode != "plan"
    repl.policy.switch_to("plan" if planning else "default")
    repl.view.say(f"Plan mode is {'on' if planning else 'off'}.", DIM)
    return text
