"""The commands that look back: at earlier prompts, at memories, and at past conversations."""

import textwrap
import time

from gr.agent.extensions.memory import Memory
from gr.agent.frontends.repl.ansi import BOLD, CYAN, DIM, paint
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import Sitting
from gr.agent.threads import in_thread
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.paths import tilde
from protocol.text import counted

MEMORY_VERBS = "search", "add", "forget"


@command("rewind", "[N [WHAT]]", words=lambda _: ["undo"])
async def rewind(sitting: Sitting, text: str) -> None:
    """Take back files, conversation or both; or undo"""
    from gr.agent.frontends.repl.rewind import Rewinding

    await Rewinding(sitting).run(text.split())


@command("memory", "[WORDS]", at_once=True, words=lambda _: MEMORY_VERBS)
async def memory(sitting: Sitting, text: str) -> None:
    """Show the memories. Also: add TEXT, forget NAME"""
    notebook, say = sitting.assembly.extensions[Memory].notebook, sitting.view.say
    verb, rest = [*text.split(maxsplit=1), "", ""][:2]
    if verb == "add":
        say(f"Saved as {notebook.save(rest)}.", DIM)
    elif verb == "forget":
        if not rest:
            raise GraithError("usage", "/memory forget needs a name", "/memory lists them")
        say(f"Forgot {rest}, which said:\n{notebook.delete(rest).text}", DIM)
    elif not notebook.files:
        say("This repository has no memories. /memory add TEXT saves one.", DIM)
    else:
        query, screen = rest if verb == "search" else text, sitting.dialogs.screen
        notes = notebook.search(query)
        for note in notes:
            line = " ".join(note.text.split())
            short = line if len(line) < screen.width - 2 else f"{line[: screen.width - 4]}…"
            head = f"{paint(note.name, CYAN)}  {paint(_ago(note.changed), DIM)}"
            screen.print(f"\n{head}\n{paint(note.text if query else short, indent='  ')}")
        say(f"They are files in {tilde(notebook.folder)}" if notes else "No memory has those words.", DIM)


@command("search", "WORDS")
async def search(sitting: Sitting, text: str) -> None:
    """Find past conversations; "quotes" make a phrase"""
    from gr.agent.history import search as index

    if not text:
        raise GraithError("usage", "/search needs words to look for")
    found, count = await in_thread(lambda: index.search(text))
    for each in found:
        facts = [
            _ago(each.changed),
            tilde(each.folder),
            *["(this one)"] * (each.id == sitting.conversation.id),
        ]
        line = " ".join(each.snippet.split())[:400]
        parts = textwrap.fill(line, max(sitting.dialogs.screen.width - 3, 20)).replace("\n", "\n  ")
        snippet = "".join(paint(part, BOLD * (at % 2)) for at, part in enumerate(parts.split(index.MARK)))
        id = each.id[:8] if len(each.id) == 36 else each.id  # One that was chosen may begin like another.
        sitting.dialogs.screen.print(f"\n{paint(id, CYAN)}  {paint('  '.join(facts), DIM)}\n  {snippet}")
    if not found:
        return sitting.view.say("No conversation has all those words.", DIM)
    shown = f"The best {len(found)} of " * (count > len(found)) + counted(count, "conversation")
    return sitting.view.say(
        f"{shown}.\nTo go on: /resume ID here, or gr agent --resume ID in its folder.", DIM
    )


def _ago(moment: float) -> str:
    return f"{format_duration(time.time() - moment)} ago"
