"""The /memory command, which lists, searches, adds and deletes a repository's memories."""

import time

from gr.agent.extensions.memory.extension import Memory
from gr.agent.frontends.repl.ansi import CYAN, DIM, styled
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.paths import tilde

MEMORY_VERBS = "search", "add", "forget"


@command("memory", "[WORDS]", immediate=True, completions=lambda _: MEMORY_VERBS)
async def memory(repl: ReplState, text: str) -> None:
    """Show the memories. Also: add TEXT, forget NAME"""
    store, say = repl.factory.extensions[Memory].store, repl.view.say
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
            age = f"{format_duration(time.time() - note.changed)} ago"
            head = f"{styled(note.name, CYAN)}  {styled(age, DIM)}"
            screen.print(f"\n{head}\n{styled(note.text if query else short, indent='  ')}")
        say(f"They are files in {tilde(store.folder)}" if notes else "No memory has those words.", DIM)
