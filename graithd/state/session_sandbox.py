"""One session's sandbox: the variables and the policy for each program that runs in it."""

import functools
import os
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from graithd.agents.adapter import SandboxHome
from graithd.sandbox.backends import backend_for
from graithd.sandbox.grants import covering_grant
from graithd.sandbox.launcher import NETWORK_ABI, landlock_abi
from graithd.sandbox.level import namespace_shortfall
from graithd.sandbox.obeyed_paths import bare_repositories_of, git_dirs_in
from graithd.sandbox.policy import PathGrants, SandboxPolicy, aliases_of, existing_paths, existing_sockets
from graithd.sandbox.protected_paths import CODE_PATHS, ProtectedPaths
from graithd.sandbox.ssh_includes import copy_includes, include_binds
from graithd.sandbox.system_paths import (
    DEVICES,
    SYSTEM_PATHS,
    allowed_variables,
    apple_temp_folder,
    docker_socket,
    tool_paths,
)
from graithd.state import in_place
from graithd.state.environment import virtualenv_link
from graithd.state.records import Record
from graithd.state.sandbox_checkout import CheckoutAccess
from graithd.state.sandbox_home import PrivateHome
from graithd.state.sandbox_reach import SandboxReach
from graithd.state.sandbox_tools.pushing import ssh_files
from graithd.state.sandbox_tools.session_tools import SessionTools
from graithd.state.tmp_folders import tmp_folder
from graithd.workspaces.git.runner import GitRunner
from protocol.environment import TOKEN, TOKEN_FILE
from protocol.messages import Notice
from protocol.paths import Paths

_FEATURE_VARIABLES = {"ssh": "SSH_AUTH_SOCK", "docker": "DOCKER_HOST"}
_BACKEND_PREFIXES = "NONO_", "SAFEHOUSE_"  # Such variables would change the policy.
# A variable with this prefix holds the value that another has inside the sandbox, and must not have outside.
_INSIDE = "SANDBOXED_"
_LOADER_PREFIXES = "LD_", "DYLD_"  # These could make the backend's own program load an agent's library.


class SessionSandbox:
    """Adds a session's own paths to its sandbox settings, to make policies and confined commands."""

    def __init__(
        self, paths: Paths, protected: ProtectedPaths, record: Record, others: Collection[Record] = ()
    ) -> None:
        assert record.sandbox
        self.settings = record.sandbox
        self.folder = paths.sandboxes / record.id
        self.home = self.folder / "home"
        self.private_home = PrivateHome(self.home, protected)
        self._checkout = CheckoutAccess(paths, protected, record.workspace)
        self._read_only_folder = self.folder / "read"
        self.tools = SessionTools(
            paths, protected, record, self.private_home.mounted, self._read_only_folder, others
        )
        self._paths = paths
        self._protected = protected
        self._record = record
        self._others = others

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

    async def prepare(self, git: GitRunner, notify: Callable[[Notice], None] | None = None) -> None:
        """Write the settings of git, ssh and other tools that the sandbox gets in place of the user's.

        `notify` is told, once for a repository, of the logins that are left out and how to grant them.
        """
        advice = await self.tools.prepare(git)
        if notify and not self._record.parent_id:
            for line in filter(self.tools.is_news, advice):
                notify(Notice(line))
        await in_place.prepare(git, self._record.workspace, self.folder)
        if "ssh" in self.settings.features:
            copy_includes(self._read_only_folder / "ssh")

    def variables(self, env: dict[str, str], patterns: Iterable[str] = ()) -> dict[str, str]:
        """Return the variables for a sandboxed process: the allowed ones, and its own caches and TMPDIR."""
        features = [_FEATURE_VARIABLES[name] for name in self.settings.features if name in _FEATURE_VARIABLES]
        kept = self.tools.variables(env, self._has_namespaces)
        kept |= allowed_variables(env, ["PWD", *features, *self.settings.allow_env, *patterns])
        kept = {
            _INSIDE + name if name.startswith(_LOADER_PREFIXES) else name: value
            for name, value in kept.items()
            if not name.startswith(_BACKEND_PREFIXES)
        }
        kept["TMPDIR"] = str(tmp_folder(self._paths, self._record))
        kept[f"{_INSIDE}PATH"] = self.tools.search_path(kept.get("PATH", os.defpath))
        if not self._has_namespaces:
            kept[f"{_INSIDE}HOME"] = str(self.private_home.mounted)
        return kept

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
        paths, settings, base = self._paths, self.settings, self._base_policy(env, program)
        tmp = tmp_folder(paths, self._record)
        own_read = [paths.bin, paths.integration_files]
        sockets = [docker_socket(env)] if "docker" in settings.features else []
        if has_ssh := "ssh" in settings.features:
            sockets.append(env.get("SSH_AUTH_SOCK", ""))
            own_read += ssh_files()
        bare = self._protected.without_secrets(map(Path, bare_repositories_of(settings.write)))
        shm = existing_paths(["/dev/shm"] if "shm" in settings.features else [])
        own = PathGrants(
            read=[*existing_paths(own_read), *settings.read, *bare],
            write=[os.path.realpath(tmp), *settings.write, *shm],
            read_only=git_dirs_in(settings.write) if base.namespaces else (),
            binds=include_binds(self._read_only_folder / "ssh") if base.namespaces and has_ssh else (),
            private={
                # Without a token, `gr` would otherwise start a second daemon there, and show an empty fleet.
                os.path.realpath(Path.home() / ".local/share/graith"): "",
                os.path.realpath("/tmp"): os.path.realpath(tmp),
            },
            aliases=[*settings.aliases, *aliases_of([*own_read, paths.run, tmp, *sockets])],
        )
        checkout = self._checkout.for_agent(self._read_only_folder, base.namespaces)
        tools = self.tools.grants(env | _inside_values(env), base.namespaces)
        return base.with_grants(checkout, own, tools, self.private_home.grants(home))._replace(
            sockets=[os.path.realpath(paths.run), *existing_sockets(sockets)], first_port=self._record.port
        )

    def command(self, policy: SandboxPolicy, env: dict[str, str]) -> list[str]:
        """Return the argv prefix that runs a command under a policy, and make the files that it needs.

        The backend's own program is not confined, so it starts without any entry of PATH or another variable
        that leads into the worktree. Those entries are restored for the command.
        """
        inside = _inside_values(env)
        if policy.private or inside:
            self.private_home.make_mounted()
        if inside:
            self.tools.populate(policy, env)
        argv, outer = backend_for(self.settings).command(policy, env, self.folder), self._outside_tree(env)
        names = [n for n in env if outer[n] != env[n] and not n.startswith(("GRAITH_", "PWD", _INSIDE))]
        before = {name: outer[name] for name in names}
        return [*_setting(before), *argv, *_setting({name: env[name] for name in names} | inside)]

    def helper_policy(self, env: dict[str, str], read: list[str], write: list[str]) -> SandboxPolicy:
        """Return a minimal policy for a `git` or `cp` that graith runs on files that the agent can write."""
        settings = replace(self.settings, block=self._can_block, domains=[], features=[], signal_mode="")
        base = self._base_policy(env)
        return base._replace(
            settings=replace(settings, memory_limit_mb=0, process_limit=0),
            read=[*base.read, *map(os.path.realpath, read)],
            write=[*base.write, *map(os.path.realpath, write)],
            aliases=[*base.aliases, *aliases_of([*read, *write])],
        )

    def git(self, git: GitRunner, writing: bool = False) -> GitRunner:
        """Return a git runner that is confined to the worktree, read-only unless `writing` is set."""
        env = allowed_variables(git.env) | {"GIT_CONFIG_GLOBAL": str(self._read_only_folder / "config")}
        policy = self.helper_policy(env, [], []).with_grants(
            self._checkout.for_git(writing, self._has_namespaces)
        )
        return self.git_under(policy, env)

    def git_under(self, policy: SandboxPolicy, env: dict[str, str]) -> GitRunner:
        """Return a git runner whose commands run under the given policy."""

        def confine(env: dict[str, str], writable: tuple[str, ...] = ()) -> list[str]:
            return self.command(policy._replace(write=[*policy.write, *writable]), env)

        return GitRunner(env, confine, located=self._checkout.located(policy.namespaces))

    @property
    def _can_block(self) -> bool:
        return self.settings.backend == "nono" and (
            self._has_namespaces or not 0 < landlock_abi() < NETWORK_ABI
        )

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
        tools, own = self._tool_paths(env, program), self._read_only_folder
        read = [
            *existing_paths(SYSTEM_PATHS + CODE_PATHS),
            *self._protected.without_secrets(tools),
            os.path.realpath(own),
        ]
        named = [*SYSTEM_PATHS, *tools, own, sys.executable, __file__, self._record.workspace.path]
        return SandboxPolicy(
            self.settings,
            read,
            [*existing_paths(DEVICES), *apple_temp_folder()],
            [],
            self._has_namespaces,
            aliases=aliases_of(named),
        )

    def _tool_paths(self, env: dict[str, str], program: str) -> list[Path]:
        """Return the paths of the user's tools. A symlink that an agent could have made opens no more."""
        can_redirect = functools.cache(SandboxReach([self._record, *self._others]).can_redirect)
        found = [*filter(os.path.exists, tool_paths(env, program, can_redirect))]
        sure = existing_paths(path for path in found if not can_redirect(path))
        return [x for x in found if not can_redirect(x) or covering_grant(sure, os.path.realpath(x))]

    def _outside_tree(self, env: dict[str, str]) -> dict[str, str]:
        """Return `env` with each colon-separated entry that mentions the worktree taken out of its value."""
        tree = self._record.workspace.path
        return {
            name: os.pathsep.join(entry for entry in value.split(os.pathsep) if tree not in entry)
            for name, value in env.items()
        }


def _inside_values(env: dict[str, str]) -> dict[str, str]:
    return {name.removeprefix(_INSIDE): value for name, value in env.items() if name.startswith(_INSIDE)}


def _setting(values: dict[str, str]) -> list[str]:
    """Return the argv prefix that sets variables for a command."""
    return ["/usr/bin/env", *(f"{name}={value}" for name, value in values.items())] if values else []
