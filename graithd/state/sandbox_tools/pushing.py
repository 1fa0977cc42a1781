"""Lets a sandbox push if the person has granted that, and otherwise says how to grant it."""

import asyncio
import contextlib
import os
import re
import shlex
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from graithd.sandbox.grants import covering_grant
from graithd.sandbox.obeyed_paths import narrow_bare_repository
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.ssh_includes import included_files
from graithd.state.sandbox_tools.features import grant_command
from graithd.state.sandbox_tools.mirrors import read_netrc
from graithd.workspaces.git.gitconfig import GitSettings
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.git.visible_settings import without_login
from protocol.files import write_atomically
from protocol.paths import tilde

FEATURE = "git-logins"
LOOKUP_TIMEOUT = 10

_REMOTE_KEY = re.compile(r"remote\..+\.(?:push)?url")
_SSH_URL = re.compile(r"(?:git\+)?ssh://.+|[^/:]+:(?!//|:).+")
_SSH_FAILED = 255


def ssh_files() -> list[Path]:
    """Return the files that ssh needs to use the person's ssh-agent. None of them is a private key."""
    folder = Path.home() / ".ssh"
    included = [
        Path(path)
        for path, content in included_files(folder / "config").items()
        if Path(path).is_relative_to(folder.resolve()) and b"PRIVATE KEY" not in content
    ]
    return [folder / "config", folder / "known_hosts", *included, *folder.glob("*.pub")]


def github_token(store: Path) -> dict[str, str]:
    """Return the variable that logs `gh` in, if the logins that were granted to git include GitHub's."""
    with contextlib.suppress(FileNotFoundError):
        if found := re.search(r"^https://[^:]*:(.+)@github\.com/", store.read_text(), re.MULTILINE):
            return {"GH_TOKEN": unquote(found[1])}
    return {}


class PushAccess:
    """How the person logs in to a repository's remotes, and what a sandbox gets of that."""

    def __init__(
        self, git: GitRunner, repo_path: str, in_force: GitSettings, settings: SandboxSettings
    ) -> None:
        """`in_force` is the git config that the person has in the repository, with its secrets."""
        self._git, self._repo_path, self._in_force, self._settings = git, repo_path, in_force, settings
        self._ssh_urls: list[str] = []
        self._http_urls: list[str] = []
        self._folders: list[str] = []  # These remotes are on this machine's disk.

    async def find_remotes(self) -> None:
        urls = [value for key, value in self._in_force if _REMOTE_KEY.fullmatch(key)]
        if urls and any(key.startswith("url.") for key, _ in self._in_force):  # Git rewrites some URLs.
            urls = re.findall(
                r"\t(.+) \((?:fetch|push)\)", await self._git.run(self._repo_path, "remote", "-v")
            )
        has_helper = any(key.startswith("credential.") and value for key, value in self._in_force)
        netrc = read_netrc(self._git.env)
        for url in dict.fromkeys(urls):
            if _SSH_URL.fullmatch(url):
                self._ssh_urls.append(url)
            elif url.startswith(("http://", "https://")):
                with contextlib.suppress(ValueError):
                    if urlsplit(url).hostname in netrc or has_helper or without_login(url) != url:
                        self._http_urls.append(url)
            elif os.path.isabs(path := os.path.expanduser(url.removeprefix("file://"))):
                self._folders += [os.path.realpath(path)] if os.path.isdir(path) else []

    def advice(self, session: str) -> str:
        """Return one line that says how to let a session push, or "" if it lacks nothing."""
        needed = {"ssh": self._ssh_urls, FEATURE: self._http_urls}
        missing = [name for name, urls in needed.items() if urls and name not in self._settings.features]
        if not missing:
            return ""
        command = grant_command(self._settings, missing, session)
        if "ssh" in missing and (add_key := self._add_key_command()):
            command = f"{add_key} && {command}"
        return f"A sandbox has no git login. To let agents push, run this outside any session: {command}"

    def disk_advice(self, session: str) -> str:
        """Return one line that says how to let a session use the remotes on disk, or "" if it can."""
        commands = []
        for folder in dict.fromkeys(self._folders):
            # A push to a checkout would take the right to change its files, so only a fetch is offered.
            is_bare = narrow_bare_repository(folder) != [folder]
            grants = self._settings.write if is_bare else self._settings.read + self._settings.write
            if not covering_grant(grants, os.path.join(folder, "objects" if is_bare else ".git")):
                commands.append(
                    f"gr sandbox allow {shlex.quote(folder)}{' --write' if is_bare else ''} --repo"
                )
        if not commands:
            return ""
        command = " && ".join([*commands, f"gr restart {shlex.quote(session)}"])
        cause = "A sandbox cannot reach a remote on disk"
        return f"{cause}. To let agents use it, run this outside any session: {command}"

    async def git_settings(self, session: str, store: Path) -> GitSettings:
        """Return the git settings that log a sandbox in, or that print `advice` when a login is missed.

        The logins that were granted are written to the file `store`, which the sandbox must be able to read.
        """
        store.unlink(missing_ok=True)
        settings, tell = GitSettings(), f"echo {shlex.quote('graith: ' + self.advice(session))} >&2"
        if self._ssh_urls and "ssh" not in self._settings.features:
            ssh = (
                f'f() {{ ssh -o BatchMode=yes "$@"; s=$?; [ $s != {_SSH_FAILED} ] || {tell}; return $s; }}; f'
            )
            settings += [("core.sshcommand", ssh), ("ssh.variant", "ssh")]
        if self._http_urls and FEATURE not in self._settings.features:
            # Git would then ask on the agent's terminal. With `allow_env`, a later helper may log in.
            stop = "" if self._settings.allow_env else " && echo quit=1"
            settings.append(("credential.helper", f'!f() {{ [ "$1" = get ] && {tell}{stop}; }}; f'))
        elif self._http_urls:
            logins = await asyncio.gather(*map(self._login_for, self._http_urls))
            write_atomically(store, os.fsencode("".join(logins)), sync=False, sole_writer=True)
            read = f"git credential-store --file {shlex.quote(str(store))} get"
            # The empty value drops the person's helpers, which cannot reach their own stores.
            settings += [
                ("credential.helper", ""),
                ("credential.helper", f'!f() {{ [ "$1" != get ] || {read}; }}; f'),
            ]
        return settings

    async def _login_for(self, url: str) -> str:
        """Return the person's login for a remote, as a line for `git credential-store`, or "" if none."""
        git = self._git.with_env(GIT_TERMINAL_PROMPT="0", GIT_ASKPASS="", GCM_INTERACTIVE="never")
        parts = urlsplit(url)
        user, password = read_netrc(git.env).get(parts.hostname or "", (parts.username or "", ""))
        with contextlib.suppress(GitError, TimeoutError):
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                answer = await git.pipe(
                    self._repo_path, "credential", "fill", input=os.fsencode(f"url={url}\n")
                )
            fields = dict(line.partition("=")[::2] for line in os.fsdecode(answer).splitlines())
            user, password = fields.get("username", ""), fields.get("password", "")
        login = ":".join(quote(os.fsencode(each), safe="") for each in (user, password))
        return f"{parts.scheme}://{login}@{parts.netloc.rpartition('@')[2]}{parts.path}\n" if user else ""

    def _add_key_command(self) -> str:
        """Return the command that puts the person's keys in an ssh-agent, or "" if no key is in a file."""
        folder = Path.home() / ".ssh"
        keys = [
            tilde(key) for public in sorted(folder.glob("*.pub")) if (key := public.with_suffix("")).is_file()
        ]
        if not keys:
            return ""
        add = " ".join(["ssh-add", *(f"~/{shlex.quote(key[2:])}" for key in keys)])
        if Path(self._git.env.get("SSH_AUTH_SOCK", "")).is_socket():
            return f"ssh-add -l || {add}"
        start = (
            "eval (ssh-agent -c)"
            if self._git.env.get("SHELL", "").endswith("fish")
            else 'eval "$(ssh-agent -s)"'
        )
        return f"{start} && {add}"
