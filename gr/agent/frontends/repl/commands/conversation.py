"""The slash commands that begin, resume, compact, rewind, search, export and leave conversations."""

import base64
import time
from itertools import islice

from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import ExitRepl, command
from gr.agent.frontends.repl.search_results import show_matches
from gr.agent.frontends.repl.state import ReplState
from gr.agent.history import transcript
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ModelReply
from gr.agent.outside import is_sandboxed
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.messages.builtin import OpenAgentDialog


@command("clear")
async def clear(repl: ReplState, text: str) -> None:
    """Begin a new conversation"""
    await repl.switch_to(Conversation.begin(None, repl.factory.options.save))
    repl.view.say("This is a new conversation.", DIM)


@command("resume", "[ID]")
async def resume(repl: ReplState, text: str) -> None:
    """Go back to an earlier conversation"""
    if not text:
        others = (
            each
            for each in transcript.conversations_in(repl.factory.workspace.folder)
            if each.id != repl.conversation.id
        )
        labels = {_label(each): each.id for each in islice(others, 12)}
        if not labels:
            raise GraithError("not_found", "this folder has no other saved conversation")
        if not (chosen := await repl.dialogs.pick("Resume which conversation?", list(labels))):
            return
        text = labels.get(chosen, chosen)
    if is_sandboxed() and not any(id.startswith(text) for id in transcript.all_transcripts()):
        text = await repl.dialogs.outside(OpenAgentDialog("resume", text))
    if not text:
        return
    if transcript.find(text).stem == repl.conversation.id:
        raise GraithError("usage", "you are in that conversation already")
    await repl.switch_to(repl.factory.resume(text))
    repl.view.replay(repl.conversation.all_messages)


def _label(listed: transcript.ListedConversation) -> str:
    age = format_duration(time.time() - listed.changed)
    return f"{listed.id[:8]}  {age:>3} ago  {' '.join(listed.title.split())[:50]}"


@command("compact", "[FOCUS]")
async def compact(repl: ReplState, text: str) -> None:
    """Summarise the conversation, to make room"""
    if not await repl.agent.compact(text, everything=True):
        repl.view.say("There is nothing to compact yet.", DIM)


@command("rewind", "[N [WHAT]]", completions=lambda _: ["undo"])
async def rewind(repl: ReplState, text: str) -> None:
    """Take back files, conversation or both; or undo"""
    from gr.agent.frontends.repl.rewind import RewindCommand

    await RewindCommand(repl).run(text.split())


@command("search", "WORDS")
async def search(repl: ReplState, text: str) -> None:
    """Find past conversations; "quotes" make a phrase"""
    if not text:
        raise GraithError("usage", "/search needs words to look for")
    if is_sandboxed():
        await repl.dialogs.outside(OpenAgentDialog("search", text))
    else:
        await show_matches(repl.dialogs, text, repl.conversation.id)


@command("export", "[FILE]", immediate=True)
async def export(repl: ReplState, text: str) -> None:
    """Write the conversation as Markdown"""
    path = repl.factory.workspace.path(text or f"conversation-{repl.conversation.id[:8]}.md")
    with path.open("x", encoding="utf-8") as file:
        file.write("\n\n".join(reports.as_markdown(repl.conversation)) + "\n")
    repl.view.say(f"Wrote {repl.factory.workspace.display_path(path)}.", DIM)


@command("copy", immediate=True)
async def copy(repl: ReplState, text: str) -> None:
    """Copy the last answer"""
    answers = [
        each.text for each in repl.conversation.all_messages if isinstance(each, ModelReply) and each.text
    ]
    if not answers:
        raise GraithError("not_found", "there is no answer to copy yet")
    repl.dialogs.screen.send(f"\x1b]52;c;{base64.b64encode(answers[-1].encode()).decode()}\x07")
    repl.view.say("Sent the last answer to the terminal's clipboard.", DIM)


@command("exit", immediate=True)
async def exit_repl(repl: ReplState, text: str) -> None:
    """Leave; so does Ctrl+D"""
    raise ExitRepl
