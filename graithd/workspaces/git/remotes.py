"""Works out which remote a branch is fetched from or pushed to, and fetches from it."""

import asyncio
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError

FETCH_SILENCE_TIMEOUT = 10.0
MAX_FETCH_TRIES = 4
COMMON_DEFAULT_BRANCHES = "main", "master", "trunk"
LOCAL_BRANCHES = "refs/heads/"

_SETTINGS = r"^(remote\.|branch\..*\.(remote|pushremote|merge)$|checkout\.defaultremote$)"
_NO_SUCH_REF = "couldn't find remote ref"

Report = Callable[[str], None]


def tracking_ref(remote: str, branch: str) -> str:
    return f"refs/remotes/{remote}/{branch}"


async def read_refs(
    git: GitRunner, repo: Repository, *names: str, field: str = "objectname"
) -> dict[str, str]:
    """Map each ref that is one of `names`, or lies below one, to its `git for-each-ref` field `field`."""
    listing = await git.run(repo.path, "for-each-ref", f"--format=%(refname) %({field})", "--", *names)
    return {ref: value for ref, _, value in (line.partition(" ") for line in listing.split("\n") if line)}


class Remotes:
    """A repository's remotes, as its config described them when `read` was called."""

    def __init__(self, git: GitRunner, repo: Repository, settings: list[tuple[str, str]]) -> None:
        self._git, self._repo = git, repo
        self._all_settings, self._settings = settings, dict(settings)
        urls = (key for key in self._settings if key.startswith("remote.") and key.endswith(".url"))
        names = [key.removeprefix("remote.").removesuffix(".url") for key in urls]
        preferred = [self._settings.get("checkout.defaultremote"), "origin", "upstream"]
        self.names = list(dict.fromkeys([*(name for name in preferred if name and name in names), *names]))

    @classmethod
    async def read(cls, git: GitRunner, repo: Repository) -> "Remotes":
        listing = await git.query(repo.path, "config", "-z", "--get-regexp", _SETTINGS) or ""
        entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
        return cls(git, repo, [(key, value) for key, _, value in entries])

    async def default(self) -> str | None:
        """Return the remote that the default branch tracks, which in a fork is the upstream repository.

        Failing that, prefer `checkout.defaultRemote`, then `origin`, then `upstream`, and then any other.
        """
        if len(self.names) < 2:
            return next(iter(self.names), None)
        branches = [*[await self.default_branch(name) for name in self.names], *COMMON_DEFAULT_BRANCHES]
        tracked = (self._tracked_by(branch) for branch in branches if branch)
        return next(filter(None, tracked), self.names[0])

    async def default_branch(self, remote: str) -> str | None:
        """Return a remote's default branch as it was last recorded, without using the network."""
        head = tracking_ref(remote, "HEAD")
        target = (await read_refs(self._git, self._repo, head, field="symref")).get(head)
        return target.removeprefix(tracking_ref(remote, "")) if target else None

    async def locate(self, name: str) -> tuple[str | None, str]:
        """Return the remote that the branch `name` is fetched from, and the branch's name without a remote.

        `name` may be REMOTE/BRANCH.
        """
        named = max((each for each in self.names if name.startswith(f"{each}/")), key=len, default=None)
        if not named and len(self.names) < 2:
            return await self.default(), name
        if tracked := self._tracked_by(name):
            return tracked, name
        refs = await read_refs(
            self._git, self._repo, LOCAL_BRANCHES + name, *(tracking_ref(r, name) for r in self.names)
        )
        default, is_local = await self.default(), LOCAL_BRANCHES + name in refs
        # A colleague's branch with the same name is not a newer version of a local branch.
        candidates = (
            [default, self._settings.get("remote.pushdefault"), "origin"]
            if is_local
            else [default, *self.names]
        )
        if holder := next((each for each in candidates if each and tracking_ref(each, name) in refs), None):
            return holder, name
        return (named, name.removeprefix(f"{named}/")) if named and not is_local else (default, name)

    async def for_push(self, name: str) -> str | None:
        """Return the remote to push a branch to: the one that `pushRemote` or `pushDefault` names, if any.

        Otherwise it is `origin` for a branch that tracks nothing, or else the remote that it is fetched from.
        """
        source, branch = await self.locate(name)
        chosen = self._settings.get(f"branch.{branch}.pushremote") or self._settings.get("remote.pushdefault")
        if chosen:
            return chosen
        if branch == name and not self._tracked_by(branch) and "origin" in self.names:
            return "origin"
        return source

    async def fetch(self, remote: str, report: Report) -> list[str]:
        """Fetch a remote, record its default branch, and return warnings."""
        step = GitStep(f"Fetching {remote}", report, FETCH_SILENCE_TIMEOUT)
        refspecs = [] if self._refspecs(remote) else [f"+{LOCAL_BRANCHES}*:{tracking_ref(remote, '*')}"]
        head_query = asyncio.create_task(self._ask_default_branch(remote))
        try:
            await self._fetch(remote, refspecs, step)
            current, warnings = await head_query
        except GitError as error:
            return [f"could not fetch {remote} ({error.cause}); using what is here"]
        finally:
            head_query.cancel()
        return await self._note_default_branch(remote, current) if current else warnings

    def fetches(self, remote: str, branch: str) -> bool:
        """Whether fetching the remote brings this branch. A single-branch clone fetches only its own."""
        sources = [each.lstrip("+").partition(":")[0] for each in self._refspecs(remote)]
        return not sources or any(fnmatchcase(LOCAL_BRANCHES + branch, source) for source in sources)

    async def fetch_branch(self, remote: str, branch: str, report: Report) -> list[str]:
        """Fetch one branch if the remote has it, and return warnings."""
        step = GitStep(f"Fetching {remote}/{branch}", report, FETCH_SILENCE_TIMEOUT)
        try:
            await self._fetch(remote, [f"+{LOCAL_BRANCHES}{branch}:{tracking_ref(remote, branch)}"], step)
        except GitError as error:
            if _NO_SUCH_REF not in error.cause:
                return [f"could not fetch {remote}/{branch} ({error.cause})"]
        return []

    async def fetch_pull_request(self, first: str | None, number: int, report: Report) -> tuple[str, str]:
        """Fetch a pull request, and return its last commit and its remote.

        The remote `first` is tried first.
        """
        ref, step = (
            f"refs/graith/pull/{number}",
            GitStep("Fetching the pull request", report, FETCH_SILENCE_TIMEOUT),
        )
        for remote in sorted(self.names, key=lambda name: name != first):
            # GitHub and Gitea use the first name, and GitLab the second.
            for kind in "pull", "merge-requests":
                try:
                    await self._fetch(remote, [f"+refs/{kind}/{number}/head:{ref}"], step)
                    return await self._git.run(self._repo.path, "rev-parse", ref), remote
                except GitError as error:
                    if _NO_SUCH_REF not in error.cause:
                        cause = f"could not fetch pull request {number} from {remote} ({error.cause})"
                        raise GraithError("not_found", cause) from None
        if not self.names:
            raise GraithError("not_found", f"there is no remote to fetch pull request {number} from")
        raise GraithError("not_found", f"there is no pull request {number} on {' or '.join(self.names)}")

    def _tracked_by(self, branch: str) -> str | None:
        """Return the remote on which the local `branch` tracks a branch of the same name, if any.

        A branch that was only started from another, such as origin/main, does not count as tracking it.
        """
        remote = self._settings.get(f"branch.{branch}.remote")
        is_same = self._settings.get(f"branch.{branch}.merge") == LOCAL_BRANCHES + branch
        return remote if is_same and remote in self.names else None

    def _refspecs(self, remote: str) -> list[str]:
        """Return a remote's fetch refspecs, or none if they track no branch or would overwrite local ones."""
        refspecs = [value for key, value in self._all_settings if key == f"remote.{remote}.fetch"]
        targets = [refspec.partition(":")[2] for refspec in refspecs]
        tracks = any(target.startswith(tracking_ref(remote, "")) for target in targets)
        overwrites = any(target.startswith((LOCAL_BRANCHES, "refs/*")) for target in targets)
        return refspecs if tracks and not overwrites else []

    async def _fetch(self, remote: str, refspecs: list[str], step: GitStep) -> None:
        options = ["--progress", "--no-auto-gc", "--no-write-fetch-head"]
        if refspecs:
            options.append("--refmap=")
        for tries in range(1, MAX_FETCH_TRIES + 1):
            try:
                await self._git.run(self._repo.path, "fetch", *options, "--", remote, *refspecs, step=step)
                return
            except GitError as error:
                # A fetch holds no lock, so it can meet another fetch, or a worktree that is half registered.
                was_disturbed = "worktrees/" in error.output or "cannot lock ref" in error.output
                if tries == MAX_FETCH_TRIES or not was_disturbed:
                    raise

    async def _ask_default_branch(self, remote: str) -> tuple[str | None, list[str]]:
        """Ask a remote which branch its HEAD names. Return that branch or None, and warnings."""
        step = GitStep("", lambda _: None, FETCH_SILENCE_TIMEOUT)
        try:
            answer = await self._git.run(
                self._repo.path, "ls-remote", "--symref", "--", remote, "HEAD", step=step
            )
        except GitError as error:
            return None, [f"could not ask {remote} for its default branch ({error.cause})"]
        found = re.search(rf"^ref: {LOCAL_BRANCHES}(.+)\tHEAD$", answer, re.MULTILINE)
        return found[1] if found else None, []

    async def _note_default_branch(self, remote: str, current: str) -> list[str]:
        """Point REMOTE/HEAD at the branch `current` if git's `followRemoteHEAD` allows. Return warnings."""
        known = await self.default_branch(remote)
        policy = self._settings.get(f"remote.{remote}.followremotehead", "always")
        if current == known or policy == "never" or (known and policy != "always"):
            return []
        if not await self._git.commit_of(self._repo.path, target := tracking_ref(remote, current)):
            return []
        await self._git.run(self._repo.path, "symbolic-ref", tracking_ref(remote, "HEAD"), target)
        return [f"the default branch of {remote} is now {current}, and no longer {known}"] if known else []
