"""The commands for the model, permissions, budgets and conversations."""

import base64
import time
from itertools import islice
from typing import cast, get_args

from gr.agent.budget import with_limit
from gr.agent.context.system import INIT
from gr.agent.frontends.repl import provider_setup, reports
from gr.agent.frontends.repl.ansi import DIM, styled_diff
from gr.agent.frontends.repl.commands import ExitRepl, command
from gr.agent.frontends.repl.state import ReplState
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
PERMISSION_VERBS = [*MODES, "allow", "deny", "remove", "clear"]


def _models(repl: ReplState) -> list[str]:
    return [*repl.settings.models, *(f"{name}/" for name in provider_names(repl.settings))]


@command("model", "[PROVIDER/MODEL]", completions=_models)
async def model(repl: ReplState, text: str) -> None:
    """Use another model in this conversation"""
    await provider_setup.switch_model(repl, text)


@command("provider", "[NAME]", completions=lambda repl: provider_names(repl.settings))
async def provider(repl: ReplState, text: str) -> None:
    """Set up a provider, and make it the default"""
    await provider_setup.set_up_provider(repl, text)


@command("effort", "[LEVEL]", immediate=True, completions=lambda _: EFFORTS)
async def effort(repl: ReplState, text: str) -> None:
    """Set how hard the model reasons"""
    if text and text not in EFFORTS:
        raise GraithError("usage", f"{text!r} is no effort", f"use one of {', '.join(EFFORTS)}")
    if text:
        repl.settings.effort = cast(Effort, "" if text == "default" else text)
    repl.view.say(f"The effort is {repl.settings.effort or 'default'}.", DIM)


@command("permissions", "[MODE]", immediate=True, completions=lambda _: PERMISSION_VERBS)
async def permissions(repl: ReplState, text: str) -> None:
    """Set the mode; or allow, deny or remove RULE; or clear"""
    verb, _, rule = text.partition(" ")
    if text in MODES:
        repl.policy.switch_to(cast(PermissionMode, text))
    elif verb in ("allow", "deny"):
        repl.policy.grants.save([Rule.parse(rule)], "everywhere" if verb == "allow" else "denied")
    elif verb == "remove":
        repl.policy.grants.remove(Rule.parse(rule))
    elif verb == "clear":
        repl.policy.grants.forget_answers()
    elif text:
        raise GraithError("usage", f"{verb!r} is none of {', '.join(PERMISSION_VERBS)}")
    repl.view.say(reports.permissions(repl.policy))


@command("plan", "[TASK]")
async def plan(repl: ReplState, text: str) -> str:
    """Only read and plan; again, to stop"""
    planning = bool(text) or repl.policy.mode != "plan"
    repl.policy.switch_to("plan" if planning else "default")
    repl.view.say(f"Plan mode is {'on' if planning else 'off'}.", DIM)
    return text


@command("compact", "[FOCUS]")
async def compact(repl: ReplState, text: str) -> None:
    """Summarise the conversation, to make room"""
    if not await repl.agent.compact(text, everything=True):
        repl.view.say("There is nothing to compact yet.", DIM)


@command("context", immediate=True)
async def context(repl: ReplState, text: str) -> None:
    """Show what fills the context window"""
    await repl.agent.model.connect()
    repl.view.say(reports.context(repl.agent))


@command("cost", immediate=True)
async def cost(repl: ReplState, text: str) -> None:
    """Show the tokens and dollars spent"""
    repl.view.say(reports.cost(repl.agent))


@command("budget", "[daily] [LIMIT]", immediate=True)
async def budget(repl: ReplState, text: str) -> None:
    """Limit spending: $5, 200k, 40turns, 30m or clear"""
    scope = "daily_budget" if text.startswith("daily") else "budget"
    if limit := text.removeprefix("daily").strip():
        setattr(
            repl.settings,
            scope,
            Budget() if limit == "clear" else with_limit(getattr(repl.settings, scope), limit),
        )
    repl.view.say(reports.budgets(repl.agent))


@command("status", immediate=True)
async def status(repl: ReplState, text: str) -> None:
    """Show the model, folders, jobs and tasks"""
    repl.view.say(reports.status(repl.agent))


@command("add-dir", "DIR", immediate=True)
async def add_dir(repl: ReplState, text: str) -> None:
    """Add a folder to the workspace"""
    if not text:
        raise GraithError("usage", "/add-dir needs a folder")
    repl.assembly.workspace.add(text)
    repl.view.say(f"Added {repl.assembly.workspace.added[-1]}.", DIM)


@command("clear")
async def clear(repl: ReplState, text: str) -> None:
    """Begin a new conversation"""
    await repl.switch_to(Conversation.begin(None, repl.assembly.options.save))
    repl.view.say("This is a new conversation.", DIM)


@command("resume", "[ID]")
async def resume(repl: ReplState, text: str) -> None:
    """Go back to an earlier conversation"""
    if not text:
        others = (
            each
            for each in transcript.held_in(repl.assembly.workspace.folder)
            if each.id != repl.conversation.id
        )
        labels = {_label(each): each.id for each in islice(others, 12)}
        if not labels:
            raise GraithError("not_found", "no other conversation has been held in this folder")
        if not (chosen := await repl.dialogs.pick("Resume which conversation?", list(labels))):
            return
        text = labels.get(chosen, chosen)
    if transcript.find(text).stem == repl.conversation.id:
        raise GraithError("usage", "that is this conversation")
    await repl.switch_to(repl.assembly.resumed(text))
    repl.view.replay(repl.conversation.record)


def _label(listed: transcript.Listed) -> str:
    age = format_duration(time.time() - listed.changed)
    return f"{listed.id[:8]}  {age:>3} ago  {' '.join(listed.title.split())[:50]}"


@command("init")
async def init(repl: ReplState, text: str) -> str:
    """Have the agent write AGENTS.md"""
    return f"{INIT}\n{text}".strip()


@command("diff", immediate=True)
async def diff(repl: ReplState, text: str) -> None:
    """Show what is not committed"""
    folder, options = (
        repl.assembly.workspace.folder,
        ("--no-ext-diff", "--no-textconv", "--no-color", "--no-prefix"),
    )
    if (
        new := await in_thread(lambda: git(folder, "ls-files", "-z", "--others", "--exclude-standard"))
    ) is None:
        raise GraithError("not_a_repo", "this folder is not in a git repository")
    base = "HEAD" if git(folder, "rev-parse", "--verify", "HEAD") else "--cached"
    if changes := await in_thread(lambda: git(folder, "-c", "core.quotePath=false", "diff", *options, base)):
        repl.dialogs.screen.print("\n" + styled_diff(changes, indent=""))
    if new or not changes:
        repl.view.say(
            "\n".join(f"Untracked: {name}" for name in new.split("\0")[:-1]) or "Nothing has changed.", DIM
        )


@command("export", "[FILE]", immediate=True)
async def export(repl: ReplState, text: str) -> None:
    """Write the conversation as Markdown"""
    path = repl.assembly.workspace.path(text or f"conversation-{repl.conversation.id[:8]}.md")
    with path.open("x", encoding="utf-8") as file:
        file.write("\n\n".join(reports.as_markdown(repl.conversation)) + "\n")
    repl.view.say(f"Wrote {repl.assembly.workspace.show(path)}.", DIM)


@command("copy", immediate=True)
async def copy(repl: ReplState, text: str) -> None:
    """Copy the last answer"""
    answers = [each.text for each in repl.conversation.record if isinstance(each, Reply) and each.text]
    if not answers:
        raise GraithError("not_found", "there is no answer to copy yet")
    repl.dialogs.screen.send(f"\x1b]52;c;{base64.b64encode(answers[-1].encode()).decode()}\x07")
    repl.view.say("Sent the last answer to the terminal's clipboard.", DIM)


@command("exit", immediate=True)
async def exit_repl(repl: ReplState, text: str) -> None:
    """Leave; so does Ctrl+D"""
    raise ExitRepl
