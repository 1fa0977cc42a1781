"""The commands that look back: at earlier prompts, at memories, and at past conversations."""

import textwrap
import time

from gr.agent.extensions.memory import Memory
from gr.agent.frontends.repl.ansi import BOLD, CYAN, DIM, styled
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from gr.agent.threads import in_thread
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.paths import tilde
from protocol.text import counted

MEMORY_VERBS = "search", "add", "forget"


@command("rewind", "[N [WHAT]]", completions=lambda _: ["undo"])
async def rewind(repl: ReplState, text: str) -> None:
    """Take back files, conversation or both; or undo"""
    from gr.agent.frontends.repl.rewind import RewindCommand

    await RewindCommand(repl).run(text.split())


@command("memory", "[WORDS]", immediate=True, completions=lambda _: MEMORY_VERBS)
async def memory(repl: ReplState, text: str) -> None:
    """Show the memories. Also: add TEXT, forget NAME"""
    store, say = repl.assembly.extensions[Memory].store, repl.view.say
    verb, rest = [*text.split(maxsplit=1), "", ""][:2]
    if verb == "add":
        say(f"Saved as {store.save(rest)}.", DIM)
    elif verb == "forget":
        if not rest:
            raise GraithError("usage", "/memory forget needs a name", "/memory lists them")
        say(f"Forgot {rest}, which said:\n{store.delete(rest).text}", DIM)
    elif not store.files:
        say("This repository has no memories. /memory add TEXT saves one.", DIM)
    else:
        query, screen = rest if verb == "search" else text, repl.dialogs.screen
        notes = store.search(query)
        for note in notes:
            line = " ".join(note.text.split())
            short = line if len(line) < screen.width - 2 else f"{line[: screen.width - 4]}…"
            head = f"{styled(note.name, CYAN)}  {styled(_ago(note.changed), DIM)}"
            screen.print(f"\n{head}\n{styled(note.text if query else short, indent='  ')}")
        say(f"They are files in {tilde(store.folder)}" if notes else "No memory has those words.", DIM)


@command("search", "WORDS")
async def search(repl: ReplState, text: str) -> None:
    """Find past conversations; "quotes" make a phrase"""
    from gr.agent.history import search as index

    if not text:
        raise GraithError("usage", "/search needs words to look for")
    found, count = await in_thread(lambda: index.search(text))
    for each in found:
        details = [
            _ago(each.changed),
            tilde(each.folder),
            *["(this one)"] * (each.id == repl.conversation.id),
        ]
        line = " ".join(each.snippet.split())[:400]
        parts = textwrap.fill(line, max(repl.dialogs.screen.width - 3, 20)).replace("\n", "\n  ")
        snippet = "".join(styled(part, BOLD * (at % 2)) for at, part in enumerate(parts.split(index.MARK)))
        id = each.id[:8] if len(each.id) == 36 else each.id  # One that was chosen may begin like another.
        repl.dialogs.screen.print(f"\n{styled(id, CYAN)}  {styled('  '.join(details), DIM)}\n  {snippet}")
    if not found:
        return repl.view.say("No conversation has all those words.", DIM)
    shown = f"The best {len(found)} of " * (count > len(found)) + counted(count, "conversation")
    return repl.view.say(f"{shown}.\nTo go on: /resume ID here, or gr agent --resume ID in its folder.", DIM)


def _ago(moment: float) -> str:
    return f"{format_duration(time.time() - moment)} ago"
