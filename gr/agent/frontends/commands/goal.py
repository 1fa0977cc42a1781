"""/goal."""

import re

from gr.agent.extensions.goal import Goal, Goals
from gr.agent.frontends.commands import command
from gr.agent.frontends.paint import DIM
from gr.agent.frontends.sitting import Sitting
from protocol.errors import GraithError

_CHECK = re.compile(r"""--check[= ]\s*(?:"([^"]+)"|'([^']+)'|([^\s"']+))\s*""")


@command("goal", "[GOAL]", words=lambda sitting: ["--check", "clear"])
async def goal(sitting: Sitting, text: str) -> str | None:
    """Go on until a check passes. Also: --check "CMD", clear"""
    goals = sitting.assembly.extensions[Goals]
    goals.adopt(sitting.conversation)
    if text == "clear":
        goals.set(sitting.conversation, None)
    if text in ("", "clear"):
        state = "is met" if goals.goal and goals.goal.met else "is open, so any prompt goes on with it"
        sitting.view.say(f"The goal {state}: {goals.goal.text}" if goals.goal else "There is no goal.", DIM)
        return None
    found = _CHECK.match(text)
    if text.startswith("--check") and not found:
        raise GraithError(
            "usage", "--check needs a command", 'such as /goal --check "make test" fix the parser'
        )
    check = "".join(found.groups("")) if found else ""
    request = text[found.end() if found else 0 :] or f"Make `{check}` pass."
    goals.set(sitting.conversation, Goal(request, check))
    return request
