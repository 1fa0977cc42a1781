"""The /memory command, which lists, searches, adds and deletes a repository's memories."""

import time

from gr.agent.extensions.memory.extension import Memory
from gr.agent.extensions.memory.store import MemoryNote, MemoryStore, memories_from_sandboxes
from gr.agent.frontends.repl.ansi import CYAN, DIM, styled
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.screen import ReplScreen
from gr.agent.frontends.repl.state import ReplState
from gr.agent.outside import is_sandboxed
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.paths import tilde

MEMORY_VERBS = "search", "add", "forget", "keep"


@command("memory", "[WORDS]", immediate=True, completions=lambda _: MEMORY_VERBS)
async def memory(repl: ReplState, text: str) -> None:
    """Show the memories. Also: add TEXT, forget NAME, keep NAME"""
    store, say = repl.factory.extensions[Memory].store, repl.view.say
    verb, rest = [*text.split(maxsplit=1), "", ""][:2]
    # An unsandboxed model gets one of these only once the person has read it and kept it.
    unkept = memories_from_sandboxes(repl.factory.workspace.project)
    if verb in ("forget", "keep") and not rest:
        raise GraithError("usage", f"/memory {verb} needs a name", "/memory lists them")
    if verb == "add":
        say(f"Saved as {store.save(rest)}.", DIM)
    elif verb == "forget":
        holder = unkept if rest in unkept.names() and rest not in store.names() else store
        say(f"Forgot {rest}, which said:\n{holder.delete(rest).text}", DIM)
    elif verb == "keep":
        if is_sandboxed():
            raise GraithError(
                "forbidden", "a sandbox cannot do this", "run it in `gr agent`, outside any session"
            )
        note = unkept.get(rest)
        store.save(note.text, rest, replace=True)
        unkept.delete(rest)
        say(f"Kept {rest}, which says:\n{note.text}", DIM)
    elif not (store.names() or unkept.names()):
        say("This repository has no memories. /memory add TEXT saves one.", DIM)
    else:
        query, screen = rest if verb == "search" else text, repl.dialogs.screen
        if (notes := _show(screen, store, query)) and not is_sandboxed():
            say(f"They are files in {tilde(store.folder)}", DIM)
        if others := _show(screen, unkept, query, ", from a sandbox"):
            say("Only sandboxed sessions get those from a sandbox, until you /memory keep NAME.", DIM)
        if not (notes or others):
            say("No memory has those words.", DIM)


def _show(screen: ReplScreen, store: MemoryStore, query: str, origin: str = "") -> list[MemoryNote]:
    """Print the memories that match `query`, and return them. With no query, each gets only one line."""
    notes = store.search(query)
    for note in notes:
        line = " ".join(note.text.split())
        short = line if len(line) < screen.width - 2 else f"{line[: screen.width - 4]}…"
        age = f"{format_duration(time.time() - note.changed)} ago{origin}"
        head = f"{styled(note.name, CYAN)}  {styled(age, DIM)}"
        screen.print(f"\n{head}\n{styled(note.text if query else short, indent='  ')}")
    return notes
