import shutil
import subprocess

import click

from gr.invocation import Invocation, Output, pass_invocation, session_argument
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.work import GetHead


@click.command("pr")
@session_argument
@click.option("--title", help="By default, its only commit's subject, or else its name.")
@click.option("--body", help="By default, from its commits.")
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@click.option("--force", is_flag=True, help="Push over its earlier commits, as after a rebase.")
@pass_invocation
def command(
    invocation: Invocation, session: str, title: str | None, body: str | None, draft: bool, force: bool
) -> Output:
    """Push a session's commits to origin, and open a pull request with gh unless one is open."""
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
            "no_commits", f"{found.name} has no commit that {head.base} lacks", "have it commit"
        )
    if found.dirty:
        invocation.notice(Notice(f"{found.name} has uncommitted work, which the pull request will lack"))

    def run(*argv: str, input: str = "") -> str:
        """In the person's own checkout and terminal, where git can ask for a password."""
        done = subprocess.run(argv, cwd=found.repo_path, input=input, capture_output=True, errors="replace")
        if done.returncode:
            raise GraithError(
                argv[0], f"`{argv[0]} {argv[1]}` failed: {' '.join(done.stderr.split())[-600:]}"
            )
        return done.stdout.strip()

    target, tracking = f"refs/heads/{head.branch}", f"refs/remotes/origin/{head.branch}"
    lease = []
    if force and run("git", "for-each-ref", tracking):
        # On what was last pushed from here. A bare lease would be void, since graith fetches by itself.
        pushed = run("git", "log", "-g", "-1", "--grep-reflog=^update by push", "--format=%H", tracking, "--")
        lease = [f"--force-with-lease={target}:{pushed}"] if pushed else []
    run("git", "push", *lease, "origin", f"{head.commit}:{target}")
    url = run("gh", "pr", "list", f"--head={head.branch}", "--json=url", "--jq=.[0].url // empty")
    if created := not url:
        title = title or (head.subjects[0] if single else found.name)
        written = head.body if single else "\n".join(f"- {subject}" for subject in head.subjects)
        options = f"--head={head.branch}", f"--base={head.base}", f"--title={title}", "--body-file=-"
        url = run(
            "gh", "pr", "create", *options, *["--draft"] * draft, input=written if body is None else body
        )
    fields = {"session": found.name, "branch": head.branch, "base": head.base, "url": url, "created": created}
    return Output(fields, f"{'Opened' if created else 'Updated'} {url}")
