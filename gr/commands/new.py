import contextlib
import os
from typing import IO

import click

from gr.client.connector import UnknownHost, host_of
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION, TEXT, dollars
from gr.commands.shared.start_session import first_prompt, start, start_fan_out, starting_options
from gr.completion import candidates
from protocol.messages.sessions import Create, Environment
from protocol.paths import current_directory

_INCOMPATIBLE_FLAGS = {
    "--no-repo": ("--repo", "--base", "--in-place", "--share-worktree", "--branch", "--pr"),
    "--share-worktree": ("--repo", "--base", "--in-place", "--branch", "--pr"),
    "--in-place": ("--base", "--branch", "--pr"),
    "--branch": ("--pr",),
}


@gr_command("new", HelpSection.START, hosts="one_daemon_or_auto")
@click.argument("name", type=TEXT)
@click.option(
    "--agent",
    type=TEXT,
    metavar="NAME",
    shell_complete=candidates.agents,
    help="Run this agent, in place of default_agent. A list such as a,b starts a session for each.",
)
@click.option(
    "--base",
    type=TEXT,
    metavar="BRANCH",
    help="Start from this branch, commit or session. By default, the default branch.",
)
@click.option("--branch", metavar="BRANCH", help="Continue on this existing branch, local or remote.")
@click.option("--pr", type=click.IntRange(1, 1 << 31), metavar="N", help="Start from this pull request.")
@click.option(
    "-C",
    "--repo",
    metavar="PATH",
    type=click.Path(readable=False),
    help="Use this repository. By default, the one you are in.",
)
@click.option("--no-repo", is_flag=True, help="Work in an empty folder, with no repository.")
@click.option("--in-place", is_flag=True, help="Work in the checkout itself, with no worktree.")
@click.option(
    "--allow-concurrent", is_flag=True, help="Allow --in-place even if another session works in the checkout."
)
@click.option(
    "--share-worktree",
    metavar="SESSION",
    type=SESSION,
    help="Work in another session's worktree.",
)
@click.option(
    "--background",
    is_flag=True,
    help="Do not attach or wait for setup. Without a terminal, gr never attaches but does wait.",
)
@starting_options
@click.option("-m", "--model", metavar="NAME", help="Have the agent use this model.")
@click.option("--budget", type=dollars, help="Interrupt the agent once it has spent this, such as '$5'.")
@click.option(
    "--trust-work", is_flag=True, help="Let setup run a sandboxed session's unmerged work with no sandbox."
)
@click.option(
    "--unattended", is_flag=True, help="Turn the agent's permission prompts off. This needs a full sandbox."
)
@pass_invocation
def command(
    invocation: Invocation,
    name: str,
    agent: str | None,
    base: str | None,
    branch: str | None,
    pr: int | None,
    repo: str | None,
    no_repo: bool,
    in_place: bool,
    allow_concurrent: bool,
    share_worktree: str | None,
    background: bool,
    prompt: str | None,
    prompt_file: IO[str] | None,
    model: str | None,
    budget: float | None,
    trust_work: bool,
    unattended: bool,
) -> CommandOutput | None:
    """Start an agent in a new worktree, and attach to it.

    With `--agent a,b` it starts a fan-out: the sessions NAME-a and NAME-b, on the same task. NAME then stands
    for all of them in commands that take several sessions, such as `gr compare` and `gr delete`.
    """
    check_flags(click.get_current_context().params)
    request = Create(
        name=name,
        environment=Environment.current(),
        repo=None if no_repo or share_worktree is not None else repo_folder(repo),
        agent=agent,
        base=base,
        branch=branch,
        pull_request=pr,
        in_place=in_place,
        allow_concurrent=allow_concurrent,
        share_worktree=share_worktree,
        prompt=first_prompt(prompt, prompt_file),
        model=model,
        budget=budget,
        unattended=unattended,
        wait_for_setup=not background,
        trusts_work=trust_work,
    )
    if invocation.host == "auto":
        from gr.client.hosts.all_hosts import host_with_most_memory

        invocation.connector = host_with_most_memory(invocation.connector, request.repo)
    elif host_of(name):
        # If it is not a host, the daemon says what is wrong with the name.
        with contextlib.suppress(UnknownHost):
            invocation.select_host(name)
    if agent and "," in agent and (started := start_fan_out(invocation, request)):
        return started
    return start(invocation, request, background)


def repo_folder(given: str | None) -> str:
    folder = os.path.expanduser(given or ".")
    return folder if os.path.isabs(folder) else os.path.normpath(os.path.join(current_directory(), folder))


def check_flags(parameters: dict[str, object]) -> None:
    """Raise a usage error if the given flags cannot be used together."""
    given = {f"--{name.replace('_', '-')}" for name, value in parameters.items() if value}
    for flag, others in _INCOMPATIBLE_FLAGS.items():
        for other in others:
            if {flag, other} <= given:
                raise click.UsageError(f"{flag} cannot be used with {other}")
    if "--allow-concurrent" in given and "--in-place" not in given:
        raise click.UsageError("--allow-concurrent needs --in-place")
