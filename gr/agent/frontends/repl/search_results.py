"""Shows the saved conversations that `/search` finds."""

import textwrap
import time

from gr.agent.frontends.repl.ansi import BOLD, CYAN, DIM, styled
from gr.agent.frontends.repl.dialogs import TerminalDialogs
from gr.agent.threads import in_thread
from protocol.durations import format_duration
from protocol.paths import tilde
from protocol.text import counted


async def show_matches(dialogs: TerminalDialogs, text: str, current: str = "") -> None:
    """Print the saved conversations that have the words of `text`. `current` is the id of the open one."""
    from gr.agent.history import search as index

    found, count = await in_thread(lambda: index.search(text))
    for each in found:
        details = [
            f"{format_duration(time.time() - each.changed)} ago",
            tilde(each.folder),
        ]
        if each.id == current:
            details.append("(this one)")
        line = " ".join(each.snippet.split())[:400]
        parts = textwrap.fill(line, max(dialogs.screen.width - 3, 20)).replace("\n", "\n  ")
        snippet = "".join(
            styled(part, BOLD if at % 2 else "") for at, part in enumerate(parts.split(index.MATCH_MARK))
        )
        # Only a UUID is shortened, since a chosen id may begin like another.
        id = each.id[:8] if len(each.id) == 36 else each.id
        dialogs.screen.print(f"\n{styled(id, CYAN)}  {styled('  '.join(details), DIM)}\n  {snippet}")
    if not found:
        return dialogs.view.say("No conversation has all those words.", DIM)
    shown = counted(count, "conversation")
    if count > len(found):
        shown = f"The best {len(found)} of {shown}"
    return dialogs.view.say(
        f"{shown}.\nTo go on: /resume ID here, or gr agent --resume ID in its folder.", DIM
    )
