import re
import shutil
import subprocess

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import TEXT, session_argument
from protocol.errors import GraithError
from protocol.git import GitCommandFailed, run_git
from protocol.messages import Notice
from protocol.messages.work import GetHead, Head


@gr_command("pr", HelpSection.MERGE, hosts="run_there")
@session_argument
@click.option(
    "--title",
    type=TEXT,
    help="Use this title. By default, the only commit's subject, or else the session's name.",
)
@click.option("--body", help="Use this description. By default, it is written from the commits.")
@click.option("--draft", is_flag=True, help="Open the pull request as a draft.")
@click.option(
    "--force", is_flag=True, help="Overwrite the commits that were pushed before, as after a rebase."
)
@pass_invocation
def command(
    invocation: Invocation, session: str, title: str | None, body: str | None, draft: bool, force: bool
) -> CommandOutput:
    """Push a session's commits, and open a pull request.

    It uses gh, GitHub's CLI. If a pull request is already open, the push updates it.
    """
    if not shutil.which("gh"):
        raise GraithError(
            "no_gh", "gh, GitHub's CLI, is not on the PATH", "install it, and run `gh auth login`"
        )
    with invocation.connector.connect() as client:
        head = client.request(GetHead(session))
    found, single = head.session, len(head.subjects) == 1
    if found.workspace != "worktree" or head.branch == head.base:
        raise GraithError("invalid", f"{found.name} has no branch of its own")
    if not head.subjects:
        raise GraithError(
            "no_commits", f"{found.name} has no commit that {head.base} lacks", "ask its agent to commit"
        )
    if not (remote := head.remote):
        raise GraithError(
            "no_remote", f"{found.repo_name} has no remote to push to", "add one with `git remote add`"
        )
    if found.dirty is not False:
        has = "has" if found.dirty else "may have"
        invocation.notice(Notice(f"{found.name} {has} uncommitted work, which the pull request will lack"))

    repo = found.repo_path or "."
    _push(repo, head, remote, force)
    source, where, own = head.branch, [], ".[0]"
    if head.base_remote and head.base_remote != remote:
        fork, upstream = (
            _hosted_name(_git(repo, "config", "--default", name, f"remote.{name}.url"))
            for name in (remote, head.base_remote)
        )
        if fork and upstream and fork != upstream:  # The branch is in a fork, and the pull request is not.
            owner = fork.split("/")[1]
            source, where = f"{owner}:{head.branch}", [f"--repo={upstream}"]
            own = f'map(select(.headRepositoryOwner.login | ascii_downcase == "{owner.lower()}"))[0]'
    query = "--json=url,headRepositoryOwner", f"--jq={own}.url // empty"
    url = _gh(repo, "pr", "list", *where, f"--head={head.branch}", *query)
    if created := not url:
        title = title or (head.subjects[0] if single else found.name)
        written = head.body if single else "\n".join(f"- {subject}" for subject in head.subjects)
        options = [*where, f"--head={source}", f"--base={head.base}", f"--title={title}", "--body-file=-"]
        if draft:
            options.append("--draft")
        url = _gh(repo, "pr", "create", *options, input=written if body is None else body)
    fields = {"session": found.name, "branch": head.branch, "base": head.base, "url": url, "created": created}
    return CommandOutput(fields, f"{'Opened' if created else 'Updated'} {url}")


def _push(repo: str, head: Head, remote: str, force: bool) -> None:
    target, tracking = f"refs/heads/{head.branch}", f"refs/remotes/{remote}/{head.branch}"
    lease = []
    if force and _git(repo, "for-each-ref", tracking):
        # The lease is on what was last pushed from here. A bare --force-with-lease would protect nothing,
        # because graith's own fetches move the tracking ref.
        last_push = "-g", "-1", "--grep-reflog=^update by push", "--format=%H"
        if pushed := _git(repo, "log", *last_push, tracking, "--"):
            lease = [f"--force-with-lease={target}:{pushed}"]
    _git(repo, "push", *lease, "--", remote, f"{head.commit}:{target}")


def _git(repo: str, *args: str) -> str:
    """Run git in the person's own checkout and terminal, where it can ask for a password."""
    try:
        return run_git(repo, *args, cautious=False).strip()
    except GitCommandFailed as error:
        raise GraithError("git", f"`git {args[0]}` failed: {_error_tail(error.message)}") from None


def _gh(repo: str, *args: str, input: str = "") -> str:
    done = subprocess.run(["gh", *args], cwd=repo, input=input, capture_output=True, errors="replace")
    if done.returncode:
        raise GraithError("gh", f"`gh {args[0]}` failed: {_error_tail(done.stderr)}")
    return done.stdout.strip()


def _error_tail(errors: str) -> str:
    """Return the end of a program's error output, on one line."""
    return " ".join(errors.split())[-600:]


def _hosted_name(url: str) -> str | None:
    """Turn a remote's URL into HOST/OWNER/REPO, the form that gh takes. Return None if it cannot be."""
    found = re.fullmatch(
        r"(?:\w+://)?(?:[^@/]+@)?([\w.-]+)(?::\d+(?=/))?[:/]([\w.-]+)/([\w.-]+?)(?:\.git)?/?", url
    )
    return "/".join(found.groups()) if found else None
