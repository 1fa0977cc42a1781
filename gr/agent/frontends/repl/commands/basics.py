"""The commands for the model, permissions, budgets and conversations."""

import base64
import time
from itertools import islice
from typing import cast, get_args

from gr.agent.budget import with_limit
from gr.agent.context.system import INIT
from gr.agent.frontends.repl import provider_setup, reports
from gr.agent.frontends.repl.ansi import DIM, painted_diff
from gr.agent.frontends.repl.commands import Leave, command
from gr.agent.frontends.repl.state import Sitting
from gr.agent.history import transcript
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Reply
from gr.agent.models.choice import provider_names
from gr.agent.permissions.rules import Rule
from gr.agent.threads import in_thread
from gr.agent.workspace import git
from protocol.config.schema import Budget, Effort, PermissionMode
from protocol.durations import format_duration
from protocol.errors import GraithError

EFFORTS = ["default", *get_args(Effort)[1:]]
MODES = get_args(PermissionMode)
VERBS = [*MODES, "allow", "deny", "remove", "clear"]


def _models(sitting: Sitting) -> list[str]:
    return [*sitting.settings.models, *(f"{name}/" for name in provider_names(sitting.settings))]


@command("model", "[PROVIDER/MODEL]", words=_models)
async def model(sitting: Sitting, text: str) -> None:
    """Use another model in this conversation"""
    await provider_setup.switch_model(sitting, text)


@command("provider", "[NAME]", words=lambda sitting: provider_names(sitting.settings))
async def provider(sitting: Sitting, text: str) -> None:
    """Set up a provider, and make it the default"""
    await provider_setup.set_up_provider(sitting, text)


@command("effort", "[LEVEL]", at_once=True, words=lambda _: EFFORTS)
async def effort(sitting: Sitting, text: str) -> None:
    """Set how hard the model reasons"""
    if text and text not in EFFORTS:
        raise GraithError("usage", f"{text!r} is no effort", f"use one of {', '.join(EFFORTS)}")
    if text:
        sitting.settings.effort = cast(Effort, "" if text == "default" else text)
    sitting.view.say(f"The effort is {sitting.settings.effort or 'default'}.", DIM)


@command("permissions", "[MODE]", at_once=True, words=lambda _: VERBS)
async def permissions(sitting: Sitting, text: str) -> None:
    """Set the mode; or allow, deny or remove RULE; or clear"""
    verb, _, rule = text.partition(" ")
    if text in MODES:
        sitting.policy.switch_to(cast(PermissionMode, text))
    elif verb in ("allow", "deny"):
        sitting.policy.grants.save([Rule.parse(rule)], "everywhere" if verb == "allow" else "denied")
    elif verb == "remove":
        sitting.policy.grants.remove(Rule.parse(rule))
    elif verb == "clear":
        sitting.policy.grants.forget_answers()
    elif text:
        raise GraithError("usage", f"{verb!r} is none of {', '.join(VERBS)}")
    sitting.view.say(reports.permissions(sitting.policy))


@command("plan", "[TASK]")
async def plan(sitting: Sitting, text: str) -> str:
    """Only read and plan; again, to stop"""
    planning = bool(text) or sitting.policy.mode != "plan"
    sitting.policy.switch_to("plan" if planning else "default")
    sitting.view.say(f"Plan mode is {'on' if planning else 'off'}.", DIM)
    return text


@command("compact", "[FOCUS]")
async def compact(sitting: Sitting, text: str) -> None:
    """Summarise the conversation, to make room"""
    if not await sitting.agent.compact(text, everything=True):
        sitting.view.say("There is nothing to compact yet.", DIM)


@command("context", at_once=True)
async def context(sitting: Sitting, text: str) -> None:
    """Show what fills the context window"""
    await sitting.agent.model.connect()
    sitting.view.say(reports.context(sitting.agent))


@command("cost", at_once=True)
async def cost(sitting: Sitting, text: str) -> None:
    """Show the tokens and dollars spent"""
    sitting.view.say(reports.cost(sitting.agent))


@command("budget", "[daily] [LIMIT]", at_once=True)
async def budget(sitting: Sitting, text: str) -> None:
    """Limit spending: $5, 200k, 40turns, 30m or clear"""
    scope = "daily_budget" if text.startswith("daily") else "budget"
    if limit := text.removeprefix("daily").strip():
        setattr(
            sitting.settings,
            scope,
            Budget() if limit == "clear" else with_limit(getattr(sitting.settings, scope), limit),
        )
    sitting.view.say(reports.budgets(sitting.agent))


@command("status", at_once=True)
async def status(sitting: Sitting, text: str) -> None:
    """Show the model, folders, jobs and tasks"""
    sitting.view.say(reports.status(sitting.agent))


@command("add-dir", "DIR", at_once=True)
async def add_dir(sitting: Sitting, text: str) -> None:
    """Add a folder to the workspace"""
    if not text:
        raise GraithError("usage", "/add-dir needs a folder")
    sitting.assembly.workspace.add(text)
    sitting.view.say(f"Added {sitting.assembly.workspace.added[-1]}.", DIM)


@command("clear")
async def clear(sitting: Sitting, text: str) -> None:
    """Begin a new conversation"""
    await sitting.switch_to(Conversation.begin(None, sitting.assembly.options.save))
    sitting.view.say("This is a new conversation.", DIM)


@command("resume", "[ID]")
async def resume(sitting: Sitting, text: str) -> None:
    """Go back to an earlier conversation"""
    if not text:
        others = (
            each
            for each in transcript.held_in(sitting.assembly.workspace.folder)
            if each.id != sitting.conversation.id
        )
        labels = {_label(each): each.id for each in islice(others, 12)}
        if not labels:
            raise GraithError("not_found", "no other conversation has been held in this folder")
        if not (chosen := await sitting.dialogs.pick("Resume which conversation?", list(labels))):
            return
        text = labels.get(chosen, chosen)
    if transcript.find(text).stem == sitting.conversation.id:
        raise GraithError("usage", "that is this conversation")
    await sitting.switch_to(sitting.assembly.resumed(text))
    sitting.view.replay(sitting.conversation.record)


def _label(listed: transcript.Listed) -> str:
    age = format_duration(time.time() - listed.changed)
    return f"{listed.id[:8]}  {age:>3} ago  {' '.join(listed.title.split())[:50]}"


@command("init")
async def init(sitting: Sitting, text: str) -> str:
    """Have the agent write AGENTS.md"""
    return f"{INIT}\n{text}".strip()


@command("diff", at_once=True)
async def diff(sitting: Sitting, text: str) -> None:
    """Show what is not committed"""
    folder, options = (
        sitting.assembly.workspace.folder,
        ("--no-ext-diff", "--no-textconv", "--no-color", "--no-prefix"),
    )
    if (
        new := await in_thread(lambda: git(folder, "ls-files", "-z", "--others", "--exclude-standard"))
    ) is None:
        raise GraithError("not_a_repo", "this folder is not in a git repository")
    base = "HEAD" if git(folder, "rev-parse", "--verify", "HEAD") else "--cached"
    if changes := await in_thread(lambda: git(folder, "-c", "core.quotePath=false", "diff", *options, base)):
        sitting.dialogs.screen.print("\n" + painted_diff(changes, indent=""))
    if new or not changes:
        sitting.view.say(
            "\n".join(f"Untracked: {name}" for name in new.split("\0")[:-1]) or "Nothing has changed.", DIM
        )


@command("export", "[FILE]", at_once=True)
async def export(sitting: Sitting, text: str) -> None:
    """Write the conversation as Markdown"""
    path = sitting.assembly.workspace.path(text or f"conversation-{sitting.conversation.id[:8]}.md")
    with path.open("x", encoding="utf-8") as file:
        file.write("\n\n".join(reports.as_markdown(sitting.conversation)) + "\n")
    sitting.view.say(f"Wrote {sitting.assembly.workspace.show(path)}.", DIM)


@command("copy", at_once=True)
async def copy(sitting: Sitting, text: str) -> None:
    """Copy the last answer"""
    answers = [each.text for each in sitting.conversation.record if isinstance(each, Reply) and each.text]
    if not answers:
        raise GraithError("not_found", "there is no answer to copy yet")
    sitting.dialogs.screen.send(f"\x1b]52;c;{base64.b64encode(answers[-1].encode()).decode()}\x07")
    sitting.view.say("Sent the last answer to the terminal's clipboard.", DIM)


@command("exit", at_once=True)
async def leave(sitting: Sitting, text: str) -> None:
    """Leave; so does Ctrl+D"""
    raise Leave
