"""The /goal command, which sets, shows or clears the goal that the agent works towards."""

import re

from gr.agent.extensions.goal import Goal, Goals
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from protocol.errors import GraithError

_CHECK = re.compile(r"""--check[= ]\s*(?:"([^"]+)"|'([^']+)'|([^\s"']+))(?:\s+|\Z)""")
# A --check at the end is refused, since it could be part of a goal: mend prettier --check "src"
_MISPLACED = re.compile(r"""\s--check[= ]\s*(["']).+\1\Z""")


@command("goal", "[GOAL]", completions=lambda repl: ["--check", "clear"])
async def goal(repl: ReplState, text: str) -> str | None:
    """Go on until a check passes. Also: --check "CMD", clear"""
    goals = repl.factory.extensions[Goals]
    goals.adopt(repl.conversation)
    if text == "clear":
        goals.set(repl.conversation, None)
    if text in ("", "clear"):
        repl.view.say(_describe(goals.goal) if goals.goal else "There is no goal.", DIM)
        return None
    found = _CHECK.match(text)
    check = "".join(found.groups("")).strip() if found else ""
    if not check and (text.startswith("--check") or _MISPLACED.search(text)):
        hint = 'such as /goal --check "make test" fix the parser'
        raise GraithError("usage", "--check comes first, with its command in one pair of quotes", hint)
    request = text[found.end() if found else 0 :] or f"Make `{check}` pass."
    goals.set(repl.conversation, Goal(request, check))
    return request


def _describe(goal: Goal) -> str:
    state = "is met" if goal.met else "is open, so any prompt goes on with it"
    check = goal.check or (f"the model's, {goal.passed}" if goal.passed else "the model's to choose")
    return f"The goal {state}: {goal.text}\nIts check: {check}"
