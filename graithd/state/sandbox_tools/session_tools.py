"""Sets up one session's sandbox for the person's tools: its home's files, its variables and its grants."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.grants import covering_grant
from graithd.sandbox.policy import PathGrants, SandboxPolicy, aliases_of, existing_paths
from graithd.sandbox.project_files import without_private_files
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.untrusted_folder import UntrustedFolder
from graithd.state.records import Record
from graithd.state.sandbox_reach import SandboxReach, opens_repository
from graithd.state.sandbox_tools import caches, mirrors, variables
from graithd.state.sandbox_tools.git_hooks import link_hooks
from graithd.state.sandbox_tools.login_filter import LoginFilter
from graithd.state.sandbox_tools.pushing import PushAccess, github_token
from graithd.state.sandbox_tools.shell_files import shell_files
from graithd.state.tmp_folders import tmp_folder
from graithd.workspaces.git import gitconfig
from graithd.workspaces.git.runner import GitRunner
from protocol.files import write_atomically
from protocol.paths import Paths, tilde

_GIT_LOGINS = "git-credentials"
_NPM_GLOBAL_CONFIG = "npm_config_globalconfig", "NPM_CONFIG_GLOBALCONFIG"
_INSTALL_FOLDERS = {
    "GOPATH": "",
    "CARGO_INSTALL_ROOT": "",
    "UV_TOOL_DIR": "uv",
    "UV_TOOL_BIN_DIR": "bin",
    "UV_PYTHON_INSTALL_DIR": "python",  # A virtualenv links to it, so it must outlast a change of cache.
    "PIPX_HOME": "pipx",
    "PIPX_BIN_DIR": "bin",
}


class _Prepared(NamedTuple):
    """What `SessionTools.prepare` found in the person's files, for each later command in the sandbox."""

    files: list[str] = []
    variables: dict[str, str] = {}
    references: list[str] = []
    paths: list[str] = []
    partial_paths: list[str] = []  # Only a sandbox without namespaces needs these.
    mirror_advice: list[str] = []


class SessionTools:
    def __init__(
        self,
        paths: Paths,
        protected: ProtectedPaths,
        record: Record,
        home: Path,
        folder: Path,
        others: Collection[Record],
    ) -> None:
        """`home` is the sandbox's `~`, and `folder` is one that it can read but not write."""
        assert record.sandbox
        self.cache = caches.cache_folder(paths, record)
        self._paths, self._protected, self._record, self._settings = paths, protected, record, record.sandbox
        self._home, self._folder, self._others = home, folder, others
        self._installed = home / ".sandbox-tools"  # The person's own folders for programs are read-only.

    async def prepare(self, git: GitRunner) -> list[str]:
        """Copy the person's settings for the sandbox, and return a line on each thing that it lacks."""
        repo, name = self._record.workspace.repo, self._record.name
        repo_path = repo.path if repo and repo.exists else None
        self._folder.mkdir(parents=True, exist_ok=True)
        config = (
            await gitconfig.read_scopes(git, repo_path or str(self._folder)) if shutil.which("git") else []
        )
        in_force = gitconfig.in_scopes(config, "system", "global", "local", "unknown") if repo_path else []
        push = PushAccess(git, repo_path or "", in_force, self._settings)
        await push.find_remotes()
        for_pushing = await push.git_settings(name, self._folder / _GIT_LOGINS)
        for_git = gitconfig.write_global(git.env, config, self._folder)
        found = mirrors.Mirrors(git.env, self._settings, self._home, self._is_trusted, repo_path)
        texts = found.files | shell_files(git.env)
        # nvm refuses to run if a variable or ~/.npmrc sets npm's prefix, so the global config does.
        texts[mirrors.GLOBAL_NPMRC] = f"{texts.get(mirrors.GLOBAL_NPMRC, '')}prefix={self._installed}\n"
        for_npm = dict.fromkeys(_NPM_GLOBAL_CONFIG, str(self._home / mirrors.GLOBAL_NPMRC))
        files = {name: text.encode(errors="replace") for name, text in texts.items()}
        files[".gitconfig"] = gitconfig.render(for_git + for_pushing)
        # cargo also reads the config in each folder above a project, and fails on one that it cannot read.
        cargo = mirrors.cargo_config(git.env)
        is_public = tilde(cargo) not in found.withheld + found.unreadable
        prepared = _Prepared(
            self._stage(files),
            found.variables | for_npm,
            sorted(found.references),
            [*found.paths, *gitconfig.named_paths(for_git), *caches.installed_browsers(git.env)],
            [str(cargo)] if is_public else [],
            found.advice(name),
        )
        write_atomically(
            self._folder / "tools.json", json.dumps(prepared._asdict()).encode(), sync=False, sole_writer=True
        )
        self._prepared = prepared
        return [line for line in (push.advice(name), push.disk_advice(name), *prepared.mirror_advice) if line]

    @property
    def mirror_advice(self) -> list[str]:
        """The lines that say what the sandbox lacks of the person's mirrors, and how to mend that."""
        return self._prepared.mirror_advice

    def is_news(self, advice: str) -> bool:
        """Whether the person has yet to be given this advice for this repository. From now on they have."""
        repo = self._record.workspace.repo
        subject = ascii((repo and repo.git_dir, advice.partition(": ")[0]))
        marker = self._paths.data / "sandbox-advice" / hashlib.sha256(subject.encode()).hexdigest()[:16]
        if marker.exists():
            return False
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        return True

    def variables(self, env: dict[str, str], has_namespaces: bool) -> dict[str, str]:
        """Return the tools' variables for the sandbox, given the person's."""
        prepared, tmp = self._prepared, tmp_folder(self._paths, self._record)
        named = {name: env[name] for name in prepared.references if name in env}
        logins = LoginFilter(mirrors.FEATURE in self._settings.features)
        own = caches.cache_variables(self.cache) | variables.everyday_variables(env)
        own |= variables.filtered(variables.of_package_managers(env) | named, logins)
        own |= {name: str(self._installed / place) for name, place in _INSTALL_FOLDERS.items()}
        own |= {"TMPPREFIX": str(tmp / "zsh"), "MISE_TRUSTED_CONFIG_PATHS": self._record.workspace.path}
        if not has_namespaces:  # Java takes these from neither TMPDIR nor HOME.
            options = f'-Djava.io.tmpdir="{tmp}" -Duser.home="{self._home}" -XX:-UsePerfData'
            own["JAVA_TOOL_OPTIONS"] = f"{own.get('JAVA_TOOL_OPTIONS', '')} {options}".strip()
        own |= github_token(self._folder / _GIT_LOGINS)
        if not prepared.files:  # An earlier release made the session, and it has not been restarted.
            own["GIT_CONFIG_GLOBAL"] = str(self._folder / "config")
        return own | prepared.variables

    def search_path(self, path: str) -> str:
        """Return the PATH `path`, followed by what the agent installs and by the Pythons that uv has."""
        pythons = sorted(Path.home().glob(".local/share/uv/python/*/bin"), reverse=True)
        return os.pathsep.join(map(str, [path, self._installed / "bin", *pythons]))

    def grants(self, env: dict[str, str], has_namespaces: bool) -> PathGrants:
        """Return the grants of the caches, and of the paths that the tools' settings and variables name."""
        prepared, workspace = self._prepared, self._record.workspace
        named = [
            *prepared.paths,
            *variables.paths_named_by(env),
            *(() if has_namespaces else prepared.partial_paths),
        ]
        read = []
        for path in filter(self._is_trusted, filter(os.path.exists, map(Path, dict.fromkeys(named)))):
            real = os.path.realpath(path)
            holds_tmp = covering_grant([real], os.path.realpath("/tmp"))  # The sandbox has its own.
            if not (holds_tmp or opens_repository(real, workspace) or self._protected.exposed_by(real)):
                read += without_private_files(path)
        return PathGrants(
            read=existing_paths(read),
            write=[str(self.cache)] if self._has_shared_cache else [],
            aliases=aliases_of(read),
        )

    def populate(self, policy: SandboxPolicy, env: dict[str, str]) -> None:
        """Bring the sandbox's home and git hooks up to date, before a command runs in it."""
        home, above = UntrustedFolder(self._home.parent, self._home.name), UntrustedFolder(self._home.parent)
        if self._has_shared_cache:
            self.cache.mkdir(0o700, parents=True, exist_ok=True)
        else:
            above.ensure_folder(self.cache.name)
        for name in self._prepared.files:
            home.update(name, self._folder / "home" / name)
        home.ensure_folder(f"{self._installed.name}/lib")  # npx fails if its prefix lacks this.
        caches.link_caches(UntrustedFolder(self.cache.parent, self.cache.name), home, self._prepared.paths)
        # Some agent CLIs get a config folder of their own, in which the tools that they run then look.
        if (config := Path(env.get("XDG_CONFIG_HOME", ""))).parent == above.path:
            for name in mirrors.CONFIG_FOLDERS:
                above.relink(f"{config.name}/{name}", self._home / ".config" / name)
        workspace = self._record.workspace
        if workspace.repo and workspace.private_git_dir and workspace.is_managed:
            link_hooks(Path(workspace.repo.git_dir), workspace.private_git_dir)
        if not policy.namespaces:
            self._link_grants(home, policy)
            # Without a token, `gr` would otherwise start a second daemon there, and show an empty fleet.
            home.ensure_folder(".local/share/graith", 0o500)

    def _is_trusted(self, path: Path) -> bool:
        return not self._reach.can_change(path)

    @functools.cached_property
    def _reach(self) -> SandboxReach:
        return SandboxReach([self._record, *self._others], [self._paths.data, self._paths.tmp])

    def _link_grants(self, home: UntrustedFolder, policy: SandboxPolicy) -> None:
        """Link each granted path in the person's home into the sandbox's, where no mount can put it."""
        real = f"{os.path.realpath(Path.home())}/"
        granted = sorted({*policy.read, *policy.write, *policy.aliases})
        for path in granted:
            name = path.removeprefix(real)
            if (
                name != path
                and name not in self._prepared.files
                and not path.startswith(f"{self._paths.data}/")
            ):
                home.relink(name, path)

    def _stage(self, files: dict[str, bytes]) -> list[str]:
        """Store the files for the sandbox's home where it cannot change them, and return their names.

        A file keeps its time if it is as it was, so that the agent's changes to its copy last. One that the
        person no longer has is left empty.
        """
        files = dict.fromkeys(self._prepared.files, b"") | files
        for name, content in files.items():
            path = self._folder / "home" / name
            if not path.exists() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, content, sync=False, sole_writer=True)
        return [*files]

    @property
    def _has_shared_cache(self) -> bool:
        return not self.cache.is_relative_to(self._paths.sandboxes)

    @functools.cached_property
    def _prepared(self) -> _Prepared:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return _Prepared(**json.loads((self._folder / "tools.json").read_bytes()))
        return _Prepared()
