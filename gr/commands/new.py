import os
from typing import IO

import click

from gr.invocation import TEXT_FILE, Invocation, Output, current_directory, pass_invocation, read_text
from protocol.messages.sessions import MAX_PROMPT, Create, Environment
from protocol.paths import tilde

_CONFLICTS = {
    "--no-repo": ("--repo", "--base", "--in-place", "--share-worktree"),
    "--share-worktree": ("--repo", "--base", "--in-place"),
    "--in-place": ("--base",),
    "--prompt": ("--prompt-file",),
}


@click.command("new")
@click.argument("name")
@click.option("--agent", metavar="NAME", help="The agent to run. By default, default_agent.")
@click.option("--base", metavar="BRANCH", help="What to start from. By default, the default branch.")
@click.option("-C", "--repo", metavar="PATH", help="The repository. By default, the one you are in.")
@click.option("--no-repo", is_flag=True, help="Work in an empty folder, with no repository.")
@click.option("--in-place", is_flag=True, help="Work in the checkout itself, with no worktree.")
@click.option("--allow-concurrent", is_flag=True, help="With --in-place: even if another session does.")
@click.option("--share-worktree", metavar="SESSION", help="Work in another session's worktree.")
@click.option("--background", is_flag=True, help="Do not attach. Implied without a terminal.")
@click.option("-p", "--prompt", help="The agent's first prompt.")
@click.option("--prompt-file", type=TEXT_FILE, help="Read the first prompt from a file, or - for stdin.")
@click.option("-m", "--model", metavar="NAME", help="The model for the agent to use.")
@pass_invocation
def command(
    invocation: Invocation,
    name: str,
    agent: str | None,
    base: str | None,
    repo: str | None,
    no_repo: bool,
    in_place: bool,
    allow_concurrent: bool,
    share_worktree: str | None,
    background: bool,
    prompt: str | None,
    prompt_file: IO[str] | None,
    model: str | None,
) -> Output | None:
    """Start an agent in a new worktree, and attach to it."""
    _check_flags(click.get_current_context().params)
    if prompt_file:
        prompt = read_text(prompt_file, MAX_PROMPT)
        prompt = prompt if len(prompt) > MAX_PROMPT else prompt.strip()
        if not prompt:
            raise click.UsageError(f"{prompt_file.name} is empty")
    folder = os.path.expanduser(repo or ".")
    if not (no_repo or share_worktree or os.path.isabs(folder)):
        folder = os.path.normpath(os.path.join(current_directory(), folder))
    request = Create(
        name=name,
        environment=Environment.current(),
        repo=None if no_repo or share_worktree is not None else folder,
        agent=agent,
        base=base,
        in_place=in_place,
        allow_concurrent=allow_concurrent,
        share_worktree=share_worktree,
        prompt=prompt,
        model=model,
    )
    if invocation.has_terminal:
        request.cols, request.rows = os.get_terminal_size()
    client = invocation.connector.connect()
    if background or invocation.json or not invocation.has_terminal:
        session = client.request(request)
        where = (
            f"on {session.branch}"
            if session.workspace == "worktree"
            else f"in {tilde(session.worktree_path)}"
        )
        return Output(session, f"Started {session.name} ({session.agent}) {where}")

    from gr.attach.loop import attach
    from gr.attach.terminal import Terminal

    with Terminal() as terminal:
        request.colors = terminal.wait_for_colors()  # Agents choose their theme as they start.
        session = client.request(request)
        invocation.print(Output(session, ""))
        farewell = attach(invocation.connector, client, terminal, session.id)
    click.echo(farewell)
    return None


def _check_flags(parameters: dict[str, object]) -> None:
    given = {f"--{name.replace('_', '-')}" for name, value in parameters.items() if value}
    for flag, others in _CONFLICTS.items():
        for other in others:
            if {flag, other} <= given:
                raise click.UsageError(f"{flag} cannot be used with {other}")
    if "--allow-concurrent" in given and "--in-place" not in given:
        raise click.UsageError("--allow-concurrent needs --in-place")
