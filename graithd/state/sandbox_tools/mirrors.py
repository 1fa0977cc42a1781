"""Copies the settings of the person's package managers for a sandbox, with their logins only by a grant."""

import contextlib
import fnmatch
import netrc
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.settings import SandboxSettings
from graithd.state.sandbox_tools import config_formats as formats
from graithd.state.sandbox_tools.features import allow_env_command, grant_command
from graithd.state.sandbox_tools.login_filter import LoginFilter, host_of
from graithd.state.sandbox_tools.python_indexes import PythonIndex, PythonIndexes, project_files
from graithd.state.sandbox_tools.variables import of_package_managers, withheld_options
from protocol.paths import tilde
from protocol.text import listed

FEATURE = "mirror-logins"
CONFIG_FOLDERS = "pip", "uv", "go", "pnpm", "mise", "conda"  # These folders of `~/.config` get copies.
GLOBAL_NPMRC = ".config/npm/global-npmrc"

_APPLE_CONFIG = "Library/Application Support"
_SYSTEM_COPIES = ".config/system-"
_NPM_PLACE = re.compile(r"""^(globalconfig|prefix) *= *["']?([^\s"']+)""", re.MULTILINE)
_PYPI_HOSTS = {"pypi.org", "test.pypi.org"}  # A login for these serves only to publish.
_SYSTEM_PIP_FILES = "/etc/pip.conf", "/etc/xdg/pip/pip.conf", f"/{_APPLE_CONFIG}/pip/pip.conf"


class _ConfigFile(NamedTuple):
    source: Path
    copy: str  # This is the copy's path below the sandbox's home. It is empty if the sandbox reads `source`.
    filter: Callable[[str, LoginFilter], str]
    variable: str = ""  # If this variable is set, it names the file, and must be led to the copy.


class Mirrors:
    """What one sandbox gets of the person's package managers' settings."""

    def __init__(
        self,
        env: dict[str, str],
        settings: SandboxSettings,
        home: Path,
        is_trusted: Callable[[Path], bool],
        checkout: str | None = None,
    ) -> None:
        """Read the files that the person's variables `env` lead to. `home` is the sandbox's home folder.

        A file is left alone unless `is_trusted` says that no agent can have written it. `checkout` is
        the person's own checkout of the session's repository.
        """
        self.files: dict[str, str] = {}  # This has the content of each copy, by its path below `home`.
        self.variables: dict[str, str] = {}  # These replace the person's, and hold no secret.
        self.references: set[str] = set()
        self.paths: list[str] = []
        self.withheld: list[str] = []  # These files and variables have a login that the sandbox lacks.
        self.unreadable: list[str] = []
        self._untrusted: list[str] = []
        self._settings, self._netrc = settings, read_netrc(env)
        self._hosts, self._locked_urls, self._indexes = set[str](), set[str](), PythonIndexes()
        self._closed_variables = {name for name in env if not self._is_allowed(name)}
        self._lacking_variables = self._closed_variables.intersection(withheld_options(env))
        for file in _config_files(env):
            if os.path.isfile(file.source):
                if is_trusted(file.source):
                    self._copy(file)
                elif file.variable not in env and file.source.is_relative_to(Path.home()):
                    self._untrusted.append(tilde(file.source))
            if file.variable in env and file.copy in self.files:
                self.variables[file.variable] = str(home / file.copy)
        if any(name.startswith(_SYSTEM_COPIES) for name in self.files):
            copies = [str(home / f"{_SYSTEM_COPIES}{number}") for number in range(len(_config_dirs(env)))]
            self.variables["XDG_CONFIG_DIRS"] = os.pathsep.join(copies)
        self._indexes.add_variables(self._read_variables(env))
        for path in filter(is_trusted, project_files(Path(checkout)) if checkout else ()):
            self._read_open_file(path)
        self._keyring_hosts = sorted({host_of(x.url) for x in self._indexes.found if self._needs_keyring(x)})
        self.variables |= self._indexes.closing_variables(self._is_locked)
        if FEATURE in settings.features and (hosts := sorted(self._hosts & self._netrc.keys())):
            self.files[".netrc"] = "".join(_netrc_entry(host, *self._netrc[host]) for host in hosts)

    def advice(self, session: str) -> list[str]:
        """Return a line on each kind of thing that was left out, with the way to give it."""
        lines = []
        if self.withheld:
            command = grant_command(self._settings, [FEATURE], session)
            lines.append(
                f"A sandbox lacks the mirror logins for {listed(self.withheld)}."
                f" To give them, run this outside any session: {command}"
            )
        if self.unreadable:
            lines.append(
                f"A sandbox lacks {listed(self.unreadable)}, which cannot be parsed: mend it, and restart"
            )
        if self._keyring_hosts:
            lines.append(
                f"A sandbox cannot ask your keyring for a login to {listed(self._keyring_hosts)}, so it has"
                f" no PyPI either: put one in ~/.netrc, and add {FEATURE} to sandbox.features"
            )
        if self._untrusted:
            lines.append(
                f"A sandbox lacks {listed(self._untrusted)}, which a sandboxed agent could have written:"
                " keep your settings where none can"
            )
        if names := sorted(self._lacking_variables):
            lines.append(
                f"A sandbox lacks {listed(names)}, which may hold a secret. To pass that on, run this"
                f" outside any session: {allow_env_command(self._settings, names, session)}"
            )
        return lines

    def _is_allowed(self, variable: str) -> bool:
        return any(fnmatch.fnmatchcase(variable, each) for each in self._settings.allow_env)

    def _new_filter(self) -> LoginFilter:
        return LoginFilter(FEATURE in self._settings.features, self._settings.allow_env, self._netrc)

    def _record(self, source: str, logins: LoginFilter) -> None:
        self._hosts |= logins.hosts
        self._locked_urls.update(logins.locked_urls)
        if logins.has_withheld:
            self.withheld.append(source)

    def _copy(self, file: _ConfigFile) -> None:
        logins = self._new_filter()
        try:
            if "\0" in (text := file.source.read_text("utf-8-sig", "replace")):
                raise ValueError("no secret would be recognised in UTF-16")
            text = file.filter(text, logins)
        except (OSError, ValueError):
            # The tool fails on this as it does on the original. With no file, it would use the public index.
            text = f"graith could not parse {tilde(file.source)}\n"
            self.unreadable += [tilde(file.source)] if file.copy else []
        self.paths += logins.paths
        self.references |= logins.references
        if file.copy:
            self.files[file.copy] = text
            self._record(tilde(file.source), logins)
            self._indexes.add_file(file.copy, text)
        else:
            self._read_open_file(file.source)

    def _read_open_file(self, path: Path) -> None:
        """Record the indexes of a file that the sandbox can read as it is, and the logins that they lack."""
        try:
            indexes = self._indexes.add_file(path.name, path.read_text("utf-8-sig", "replace"))
        except OSError:
            return
        logins = self._new_filter()
        for url in (each.url for each in indexes if host_of(each.url) not in _PYPI_HOSTS):
            if names := self._closed_variables.intersection(re.findall(r"\$\{(\w+)\}", url)):
                self._lacking_variables |= names
                logins.locked_urls.append(url)
            elif host_of(url) in self._netrc and not _has_password(url):
                logins.hosts.add(host_of(url))
                if not logins.may_keep_login():
                    logins.locked_urls.append(url)
        self._record(tilde(path), logins)

    def _read_variables(self, env: dict[str, str]) -> dict[str, str]:
        """Return the package managers' variables as the sandbox gets them, and record what is withheld."""
        own = {}
        for name, value in of_package_managers(env).items():
            logins = LoginFilter(keeps_logins=True) if self._is_allowed(name) else self._new_filter()
            own[name] = visible = logins.visible(name, value) or ""
            self._record(name, logins)
            if visible and logins.locked_urls:
                self.variables[name] = visible
        return own

    def _is_locked(self, index: PythonIndex) -> bool:
        password = f"UV_INDEX_{index.name.upper().replace('-', '_')}_PASSWORD"
        return index.url in self._locked_urls or password in self.withheld or self._needs_keyring(index)

    def _needs_keyring(self, index: PythonIndex) -> bool:
        """Whether an index may take its login from a keyring, since the person has set no other for it."""
        host = host_of(index.url)
        has_login = host in self._netrc or _has_password(index.url) or index.url in self._locked_urls
        return index.tool in self._indexes.keyring_tools and host not in {"", *_PYPI_HOSTS} and not has_login


def read_netrc(env: dict[str, str]) -> dict[str, tuple[str, str]]:
    """Return the user name and password for each host in the person's `.netrc`."""
    try:
        hosts = netrc.netrc(env.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, ValueError, netrc.NetrcParseError):
        return {}
    return {host.lower(): (user, password or "") for host, (user, _, password) in hosts.items()}


def cargo_config(env: dict[str, str], name: str = "config") -> Path:
    """Return the path of the person's cargo config, or of another file of cargo's such as `credentials`."""
    old = Path(env.get("CARGO_HOME") or Path.home() / ".cargo", name)
    return old if old.is_file() else old.with_suffix(".toml")


def _has_password(url: str) -> bool:
    return ":" in url.partition("//")[2].partition("/")[0].rpartition("@")[0]


def _global_npmrc(env: dict[str, str], user_config: Path) -> Path:
    """Return the path of npm's global config, which is beside its prefix or, on Debian, in /etc."""
    settings = {}
    with contextlib.suppress(OSError):
        text = user_config.read_text("utf-8-sig", "replace") if user_config.is_file() else ""
        settings = dict(_NPM_PLACE.findall(text.replace("${HOME}", "~")))
    settings |= {k[11:].lower(): v for k, v in env.items() if k.lower().startswith("npm_config_")}
    if named := settings.get("globalconfig"):
        return Path(os.path.expanduser(named))
    node = shutil.which("node", path=env.get("PATH", "")) or "/usr/bin/node"
    prefixes = [
        os.path.expanduser(settings.get("prefix", "")),
        *(Path(x).parent.parent for x in (os.path.realpath(node), node)),
    ]
    found = (Path(prefix, "etc/npmrc") for prefix in prefixes if prefix)
    return next(filter(os.path.isfile, found), Path("/etc/npmrc"))


def _netrc_entry(host: str, user: str, password: str) -> str:
    if " " in password:
        password = f'"{password}"'
    return f"machine {host} login {user} password {password}\n"


def _config_dirs(env: dict[str, str]) -> list[str]:
    return [*filter(os.path.isabs, env.get("XDG_CONFIG_DIRS", "").split(os.pathsep))]


def _config_files(env: dict[str, str]) -> Iterator[_ConfigFile]:
    home = Path.home()
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    ini, toml, lines = formats.filter_ini, formats.filter_toml, formats.filter_lines
    for path in _SYSTEM_PIP_FILES:
        yield _ConfigFile(Path(path), "", ini)
    yield _ConfigFile(Path("/etc/uv/uv.toml"), "", toml)
    for number, folder in enumerate(_config_dirs(env)):
        yield _ConfigFile(Path(folder, "pip/pip.conf"), f"{_SYSTEM_COPIES}{number}/pip/pip.conf", ini)
        yield _ConfigFile(Path(folder, "uv/uv.toml"), f"{_SYSTEM_COPIES}{number}/uv/uv.toml", toml)
    for name, filter_text in {
        ".pip/pip.conf": ini,
        f"{_APPLE_CONFIG}/pip/pip.conf": ini,
        "Library/Preferences/pnpm/rc": lines,
        ".yarnrc": lines,
        ".yarnrc.yml": formats.filter_yaml,
        ".bunfig.toml": toml,
        ".condarc": formats.filter_yaml,
        ".conda/.condarc": formats.filter_yaml,
        ".conda/condarc": formats.filter_yaml,
        ".bundle/config": formats.filter_bundler,
        ".m2/settings.xml": formats.filter_xml,
    }.items():
        yield _ConfigFile(home / name, name, filter_text)
    for name, filter_text in {
        "pip/pip.conf": ini,
        "uv/uv.toml": toml,
        "pnpm/rc": lines,
        "conda/.condarc": formats.filter_yaml,
        "conda/condarc": formats.filter_yaml,
        "mise/config.toml": formats.filter_tool_versions,
    }.items():
        yield _ConfigFile(config / name, f".config/{name}", filter_text)
    if env.get("XDG_CONFIG_HOME"):  # Bun then prefers this file. A sandbox does not get the variable.
        yield _ConfigFile(config / ".bunfig.toml", ".bunfig.toml", toml)
    if path := env.get("PIP_CONFIG_FILE", ""):
        yield _ConfigFile(Path(path), ".config/pip/named/pip.conf", ini, "PIP_CONFIG_FILE")
    if path := env.get("UV_CONFIG_FILE", ""):
        yield _ConfigFile(Path(path), ".config/uv/named/uv.toml", toml, "UV_CONFIG_FILE")
    variable = "npm_config_userconfig" if "npm_config_userconfig" in env else "NPM_CONFIG_USERCONFIG"
    npmrc = Path(os.path.expanduser(env.get(variable) or "~/.npmrc"))
    yield _ConfigFile(npmrc, ".npmrc", lines, variable)
    yield _ConfigFile(_global_npmrc(env, npmrc), GLOBAL_NPMRC, lines)
    go_source, go_copy = (
        (home / _APPLE_CONFIG, _APPLE_CONFIG) if sys.platform == "darwin" else (config, ".config")
    )
    yield _ConfigFile(Path(env.get("GOENV") or go_source / "go/env"), f"{go_copy}/go/env", lines)
    yield _ConfigFile(cargo_config(env), ".cargo/config.toml", formats.filter_cargo_config)
    credentials = cargo_config(env, "credentials")
    yield _ConfigFile(credentials, ".cargo/credentials.toml", formats.filter_cargo_credentials)
