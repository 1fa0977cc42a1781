"""One session's sandbox: its private home, and the policy for each program that runs in it."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from graithd.agents.adapter import Adapter, SandboxHome
from graithd.sandbox.backends import backend_for
from graithd.sandbox.grants import covering_grant
from graithd.sandbox.kernel.mounts import remove_mount_point
from graithd.sandbox.launcher import NETWORK_ABI, landlock_abi
from graithd.sandbox.level import namespace_shortfall
from graithd.sandbox.obeyed_paths import bare_repositories_of, git_dirs_in
from graithd.sandbox.policy import SandboxPolicy, existing_paths, existing_sockets
from graithd.sandbox.protected_paths import CODE_PATHS, ProtectedPaths
from graithd.sandbox.ssh_includes import copy_includes, include_binds
from graithd.sandbox.system_paths import (
    DEVICES,
    SYSTEM_PATHS,
    allowed_variables,
    docker_socket,
    links_in,
    tool_paths,
)
from graithd.state.environment import virtualenv_link
from graithd.state.records import Record
from graithd.state.tmp_folders import tmp_folder
from graithd.workspaces.git import gitconfig
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.git.submodules import borrowed_folders
from graithd.workspaces.trials.trial_checkout import TRIAL_BRANCH
from protocol.environment import TOKEN, TOKEN_FILE
from protocol.paths import Paths

_CACHE_VARIABLES = "XDG_CACHE_HOME", "npm_config_cache", "CARGO_HOME", "GOPATH"
_FEATURE_VARIABLES = {"ssh": "SSH_AUTH_SOCK", "docker": "DOCKER_HOST"}
_BACKEND_PREFIXES = "NONO_", "SAFEHOUSE_"  # Such variables would change the policy.


def _aliases(paths: Iterable[str | Path]) -> list[str]:
    """Return those of the paths that pass through a symlink."""
    return [path for path in dict.fromkeys(map(str, paths)) if path and os.path.realpath(path) != path]


class SessionSandbox:
    """Adds a session's own paths to its sandbox settings, to make policies and confined commands."""

    def __init__(self, paths: Paths, protected: ProtectedPaths, record: Record) -> None:
        assert record.sandbox
        self.settings = record.sandbox
        self.folder = paths.sandboxes / record.id
        self.home = self.folder / "home"
        self._read_only_folder = self.folder / "read"
        self._paths = paths
        self._protected = protected
        self._record = record

    def check(self) -> None:
        """Raise an error if the sandbox would expose a secret, or let the agent write what it must not."""
        workspace, shared = self._record.workspace, os.path.realpath(self._record.workspace.path)
        fixed = [workspace.repo.git_dir] if workspace.repo else []
        fixed += [shared] if workspace.kind == "shared" else []
        self._protected.check(self.settings, fixed, has_mounts=self._has_namespaces)
        for path in existing_paths(SYSTEM_PATHS + CODE_PATHS):
            self._protected.check_grant(path, "every sandbox")
        made_by_graith = covering_grant(existing_paths([self._paths.worktrees, self._paths.scratch]), shared)
        if workspace.kind == "shared" and not made_by_graith:
            self._protected.check_grant(shared, "--share-worktree")

    async def prepare(self, git: GitRunner) -> None:
        """Write the git and ssh config that the sandbox gets in place of the user's and the system's."""
        repo = self._record.workspace.repo
        await gitconfig.write_global(git, repo.path if repo and repo.exists else None, self._read_only_folder)
        if "ssh" in self.settings.features:
            copy_includes(self._read_only_folder / "ssh")

    def seed_home(self, adapter: Adapter | None, home: SandboxHome) -> None:
        """Create the folders and files of the sandbox's private home folder.

        Call this only before the first launch. Afterwards the agent could have made any path in there a
        symlink to anywhere.
        """
        for name in "cache", *(adapter.home_variables.values() if adapter else ()):
            (self.home / name).mkdir(0o700, parents=True, exist_ok=True)
        for name in [*home.links, *home.files]:
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in home.files.items():
            (self.home / name).touch(0o600)
            (self.home / name).write_bytes(content)

    def link_user_files(self, home: SandboxHome) -> None:
        """Link the agent CLI's settings and login from the user's home into the sandbox's private home.

        Each launch does so, to pick up a later login. The empty mount point of a file that is gone is
        removed.
        """
        for name, target in home.links.items():
            link = self.home.resolve() / name
            if (
                target.exists()
                and existing_paths([link.parent]) == [str(link.parent)]
                and not os.path.lexists(link)
            ):
                link.symlink_to(target)
            if sys.platform == "linux" and not target.exists() and target.is_relative_to(Path.home()):
                remove_mount_point(str(self._mounted_home / target.relative_to(Path.home())))

    def home_variables(self, adapter: Adapter | None) -> dict[str, str]:
        return {
            key: str(self.home / name) for key, name in (adapter.home_variables if adapter else {}).items()
        }

    def variables(self, env: dict[str, str], patterns: Iterable[str] = ()) -> dict[str, str]:
        """Return the variables for a sandboxed process: the allowed ones, and its own caches and TMPDIR."""
        features = [_FEATURE_VARIABLES[name] for name in self.settings.features if name in _FEATURE_VARIABLES]
        kept = allowed_variables(env, ["PWD", *features, *self.settings.allow_env, *patterns])
        kept = {name: value for name, value in kept.items() if not name.startswith(_BACKEND_PREFIXES)}
        kept = {
            name: str(self.home / "cache" / name.partition("_")[0].lower()) for name in _CACHE_VARIABLES
        } | kept
        kept["TMPDIR"] = str(tmp_folder(self._paths, self._record))
        return kept | {"GIT_CONFIG_GLOBAL": str(self._read_only_folder / "config")}

    def with_token_in_file(self, env: dict[str, str]) -> dict[str, str]:
        """Move the session's token from the variables to a file, if the backend is safehouse.

        safehouse puts variables on a command line, where any process can read them.
        """
        if self.settings.backend != "safehouse":
            return env
        (self._read_only_folder / "token").write_text(env[TOKEN])
        return {name: value for name, value in env.items() if name != TOKEN} | {
            TOKEN_FILE: str(self._read_only_folder / "token")
        }

    def policy(
        self, env: dict[str, str], program: str = "", home: SandboxHome | None = None
    ) -> SandboxPolicy:
        """Return the policy for the session's agent, its scripts, or the user's shell in its worktree."""
        paths, settings, workspace = self._paths, self.settings, self._record.workspace
        home_folder, tmp = os.path.realpath(self.home), os.path.realpath(tmp_folder(paths, self._record))
        user_paths = [*home.links.values()] if home else []
        own_read = [paths.bin, paths.integration_files]
        if workspace.repo:
            user_paths += [Path(workspace.repo.git_dir, "hooks"), self._read_only_folder / "hooks"]
            own_read += map(Path, workspace.shared_git_dirs)
        user_paths += [link for path in user_paths for link in links_in(path)]
        sockets = [docker_socket(env)] if "docker" in settings.features else []
        if has_ssh := "ssh" in settings.features:
            sockets.append(env.get("SSH_AUTH_SOCK", ""))
            own_read += (Path.home() / ".ssh" / name for name in ("config", "known_hosts"))
        base = self._base_policy(env, program)
        read = [*base.read, *existing_paths(own_read), *settings.read, *self._borrowed_object_folders()]
        read += self._without_secrets([*user_paths, *map(Path, bare_repositories_of(settings.write))])
        write = [home_folder, tmp, *base.write, *settings.write]
        (read if workspace.kind == "shared" else write).append(os.path.realpath(workspace.path))
        write += existing_paths(["/dev/shm"] if "shm" in settings.features else [])
        named = [*own_read, *user_paths, Path.home(), self.home, paths.run, tmp_folder(paths, self._record)]
        # A write to the user's own checkout must fail, rather than land unseen in the private home.
        private = {os.path.realpath(workspace.repo.path): ""} if workspace.repo else {}
        # Without a token, `gr` would otherwise start a second daemon there, and show an empty fleet.
        private[os.path.realpath(Path.home() / ".local/share/graith")] = ""
        private |= {os.path.realpath("/tmp"): tmp, os.path.realpath(Path.home()): str(self._mounted_home)}
        return base._replace(
            read=read,
            write=write,
            sockets=[os.path.realpath(paths.run), *existing_sockets(sockets)],
            read_only=git_dirs_in(settings.write) if base.namespaces else (),
            binds=include_binds(self._read_only_folder / "ssh") if base.namespaces and has_ssh else (),
            first_port=self._record.port,
            private=private if base.namespaces else {},
            aliases=[*base.aliases, *settings.aliases, *_aliases(named), *_aliases(sockets)],
        )

    def command(self, policy: SandboxPolicy, env: dict[str, str]) -> list[str]:
        """Return the argv prefix that runs a command under a policy, and make the files that it needs.

        The backend's own program is not confined, so it starts without any entry of PATH or another variable
        that leads into the worktree. Those entries are restored for the command.
        """
        if policy.private:
            self._make_mounted_home()
        argv, outer = backend_for(self.settings).command(policy, env, self.folder), self._outside_tree(env)
        names = [name for name in env if outer[name] != env[name] and not name.startswith(("GRAITH_", "PWD"))]
        if not names:
            return argv
        before, after = ([f"{name}={values[name]}" for name in names] for values in (outer, env))
        return ["/usr/bin/env", *before, *argv, "/usr/bin/env", *after]

    def helper_policy(self, env: dict[str, str], read: list[str], write: list[str]) -> SandboxPolicy:
        """Return a minimal policy for a `git` or `cp` that graith runs on files that the agent can write."""
        settings = replace(self.settings, block=self._can_block, domains=[], features=[], signal_mode="")
        base = self._base_policy(env)
        return base._replace(
            settings=replace(settings, memory_limit_mb=0, process_limit=0),
            read=[*base.read, *map(os.path.realpath, read)],
            write=[*base.write, *map(os.path.realpath, write)],
            aliases=[*base.aliases, *_aliases([*read, *write])],
        )

    def git(self, git: GitRunner, writing: bool = False) -> GitRunner:
        """Return a git runner that is confined to the worktree, read-only unless `writing` is set."""
        tree = [self._record.workspace.path]
        env = allowed_variables(git.env) | {"GIT_CONFIG_GLOBAL": str(self._read_only_folder / "config")}
        return self.git_under(
            self.helper_policy(env, tree + self._borrowed_object_folders(), tree if writing else []), env
        )

    def git_under(self, policy: SandboxPolicy, env: dict[str, str]) -> GitRunner:
        """Return a git runner whose commands run under the given policy."""

        def confine(env: dict[str, str], writable: tuple[str, ...] = ()) -> list[str]:
            return self.command(policy._replace(write=[*policy.write, *writable]), env)

        return GitRunner(env, confine)

    def _borrowed_object_folders(self) -> list[str]:
        """Return the user's folders of git objects if the sandbox is for a merge's trial, and otherwise none.

        A trial's checkout reads those objects instead of copying them.
        """
        workspace = self._record.workspace
        is_session = Path(workspace.path).is_relative_to(self._paths.worktrees)
        if not workspace.repo or workspace.branch != TRIAL_BRANCH or is_session:
            return []
        own, *others = borrowed_folders(Path(workspace.repo.git_dir))
        return existing_paths([own]) + self._without_secrets(others)

    @property
    def _can_block(self) -> bool:
        return self.settings.backend == "nono" and (
            self._has_namespaces or not 0 < landlock_abi() < NETWORK_ABI
        )

    @property
    def _mounted_home(self) -> Path:
        """The folder that a full sandbox sees as `~`.

        It is a subfolder of `home`, so that its files cannot clash with those that graith puts there.
        """
        return self.home.resolve() / "user"

    def _make_mounted_home(self) -> None:
        folder = self._mounted_home
        if folder.is_symlink() or folder.is_file():  # The agent can replace it.
            folder.unlink()
        folder.mkdir(0o700, parents=True, exist_ok=True)

    @property
    def _has_namespaces(self) -> bool:
        """Whether the session's sandboxed processes get Linux namespaces.

        While its agent runs in a full sandbox they must, so they fail if namespaces have since been
        forbidden.
        """
        launch = self._record.launch
        is_promised = bool(launch and launch.token_hash and launch.sandbox_level == "full")
        return (is_promised and not self.settings.command) or not namespace_shortfall(self.settings)

    def _base_policy(self, env: dict[str, str], program: str = "") -> SandboxPolicy:
        """Return what every process of the session gets: the system, graith's code, and the user's tools."""
        # An agent could make a path in its tree a link to any folder, so such a path is granted nothing.
        env = self._outside_tree(env)
        env["PATH"] = f"{env.get('PATH', '')}{os.pathsep}{virtualenv_link(self._paths, self._record) / 'bin'}"
        tools, own = [*filter(os.path.exists, tool_paths(env, program))], self._read_only_folder
        read = [
            *existing_paths(SYSTEM_PATHS + CODE_PATHS),
            *self._without_secrets(tools),
            os.path.realpath(own),
        ]
        named = [*SYSTEM_PATHS, *tools, own, sys.executable, __file__, self._record.workspace.path]
        return SandboxPolicy(
            self.settings, read, existing_paths(DEVICES), [], self._has_namespaces, aliases=_aliases(named)
        )

    def _outside_tree(self, env: dict[str, str]) -> dict[str, str]:
        """Return `env` with each colon-separated entry that mentions the worktree taken out of its value."""
        tree = self._record.workspace.path
        return {
            name: os.pathsep.join(entry for entry in value.split(os.pathsep) if tree not in entry)
            for name, value in env.items()
        }

    def _without_secrets(self, paths: Iterable[Path]) -> list[str]:
        return [path for path in existing_paths(paths) if not self._protected.exposed_by(path)]
