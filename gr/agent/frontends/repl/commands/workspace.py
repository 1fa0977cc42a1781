"""The slash commands about the working folder: /add-dir, /init and /diff."""

from gr.agent.context.system_prompt import INIT_PROMPT
from gr.agent.frontends.repl.ansi import DIM, styled_diff
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from gr.agent.threads import in_thread
from protocol.errors import GraithError
from protocol.git import try_git


@command("add-dir", "DIR", immediate=True)
async def add_dir(repl: ReplState, text: str) -> None:
    """Add a folder to the workspace"""
    if not text:
        raise GraithError("usage", "/add-dir needs a folder")
    repl.factory.workspace.add(text)
    repl.view.say(f"Added {repl.factory.workspace.added[-1]}.", DIM)


@command("init")
async def init(repl: ReplState, text: str) -> str:
    """Have the agent write AGENTS.md"""
    return f"{INIT_PROMPT}\n{text}".strip()


@command("diff", immediate=True)
async def diff(repl: ReplState, text: str) -> None:
    """Show what is not committed"""
    folder = repl.factory.workspace.folder
    options = "--no-ext-diff", "--no-textconv", "--no-color", "--no-prefix"
    new = await in_thread(lambda: try_git(folder, "ls-files", "-z", "--others", "--exclude-standard"))
    if new is None:
        raise GraithError("not_a_repo", "this folder is not in a git repository")
    base = "HEAD" if try_git(folder, "rev-parse", "--verify", "HEAD") else "--cached"
    if changes := await in_thread(
        lambda: try_git(folder, "-c", "core.quotePath=false", "diff", *options, base)
    ):
        repl.dialogs.screen.print("\n" + styled_diff(changes, indent=""))
    if new or not changes:
        repl.view.say(
            "\n".join(f"Untracked: {name}" for name in new.split("\0")[:-1]) or "Nothing has changed.", DIM
        )
