"""Copies the settings of the person's package managers for a sandbox, with their logins only by a grant."""

import contextlib
import fnmatch
import netrc
import os
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.settings import SandboxSettings
from graithd.state.sandbox_tools import config_formats as formats
from graithd.state.sandbox_tools.features import grant_command
from graithd.state.sandbox_tools.login_filter import LoginFilter
from graithd.state.sandbox_tools.variables import of_package_managers
from protocol.paths import tilde
from protocol.text import listed

FEATURE = "mirror-logins"
CONFIG_FOLDERS = "pip", "uv", "go", "pnpm", "mise"  # These are the folders of `~/.config` that get copies.

_APPLE_CONFIG = "Library/Application Support"
_SYSTEM_COPIES = ".config/system-"


class _ConfigFile(NamedTuple):
    source: Path
    copy: str  # This is the copy's path below the sandbox's home. It is empty if the sandbox reads `source`.
    filter: Callable[[str, LoginFilter], str]
    variable: str = ""  # If this variable is set, it names the file, and must be led to the copy.


class Mirrors:
    """What one sandbox gets of the person's package managers' settings."""

    def __init__(
        self, env: dict[str, str], settings: SandboxSettings, home: Path, is_trusted: Callable[[Path], bool]
    ) -> None:
        """Read the files that the person's variables `env` lead to. `home` is the sandbox's home folder.

        A file is left alone unless `is_trusted` says that no agent can have written it.
        """
        self.files: dict[str, str] = {}  # This has the content of each copy, by its path below `home`.
        self.variables: dict[str, str] = {}  # These replace the person's, and hold no secret.
        self.references: set[str] = set()
        self.paths: list[str] = []
        self.withheld: list[str] = []  # These files and variables have a login that the sandbox lacks.
        self.unreadable: list[str] = []
        self._settings, self._netrc = settings, read_netrc(env)
        self._hosts, self._locked_urls = set[str](), set[str]()
        for file in _config_files(env):
            if os.path.isfile(file.source) and is_trusted(file.source):
                self._copy(file)
            if file.variable in env and file.copy in self.files:
                self.variables[file.variable] = str(home / file.copy)
        if any(name.startswith(_SYSTEM_COPIES) for name in self.files):
            copies = [str(home / f"{_SYSTEM_COPIES}{number}") for number in range(len(_config_dirs(env)))]
            self.variables["XDG_CONFIG_DIRS"] = os.pathsep.join(copies)
        own = self._read_variables(env)
        self._close_public_indexes(own)
        if FEATURE in settings.features and (hosts := sorted(self._hosts & self._netrc.keys())):
            self.files[".netrc"] = "".join(_netrc_entry(host, *self._netrc[host]) for host in hosts)

    def advice(self, session: str) -> list[str]:
        """Return a line on the logins and one on the files that were left out, if any were."""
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
        return lines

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

    def _read_variables(self, env: dict[str, str]) -> dict[str, str]:
        """Return the package managers' variables as the sandbox gets them, and record what is withheld."""
        own = {}
        for name, value in of_package_managers(env).items():
            is_allowed = any(fnmatch.fnmatchcase(name, each) for each in self._settings.allow_env)
            logins = LoginFilter(keeps_logins=True) if is_allowed else self._new_filter()
            own[name] = visible = logins.visible(name, value) or ""
            self._record(name, logins)
            if visible and logins.locked_urls:
                self.variables[name] = visible
        return own

    def _close_public_indexes(self, env: dict[str, str]) -> None:
        """Leave pip and uv no public index if a private one lacks its login.

        They would skip the private one, and install a stranger's package that has a private one's name.
        """
        if not self.withheld:
            return
        pip = (url for url in _pip_indexes(self.files, env) if url in self._locked_urls)
        if url := next(pip, None):
            self.variables |= {"PIP_INDEX_URL": url, "PIP_EXTRA_INDEX_URL": url}
        for name, url in _uv_indexes(self.files, env):
            password = f"UV_INDEX_{name.upper().replace('-', '_')}_PASSWORD"
            if url in self._locked_urls or password in self.withheld:
                self.variables["UV_DEFAULT_INDEX"] = url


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
    for path in "/etc/pip.conf", "/etc/xdg/pip/pip.conf", f"/{_APPLE_CONFIG}/pip/pip.conf":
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
        ".m2/settings.xml": formats.filter_xml,
    }.items():
        yield _ConfigFile(home / name, name, filter_text)
    for name, filter_text in {
        "pip/pip.conf": ini,
        "uv/uv.toml": toml,
        "pnpm/rc": lines,
        "mise/config.toml": formats.filter_tool_versions,
    }.items():
        yield _ConfigFile(config / name, f".config/{name}", filter_text)
    if path := env.get("PIP_CONFIG_FILE", ""):
        yield _ConfigFile(Path(path), ".config/pip/named/pip.conf", ini, "PIP_CONFIG_FILE")
    if path := env.get("UV_CONFIG_FILE", ""):
        yield _ConfigFile(Path(path), ".config/uv/named/uv.toml", toml, "UV_CONFIG_FILE")
    variable = "npm_config_userconfig" if "npm_config_userconfig" in env else "NPM_CONFIG_USERCONFIG"
    yield _ConfigFile(Path(os.path.expanduser(env.get(variable) or "~/.npmrc")), ".npmrc", lines, variable)
    go_source, go_copy = (
        (home / _APPLE_CONFIG, _APPLE_CONFIG) if sys.platform == "darwin" else (config, ".config")
    )
    yield _ConfigFile(Path(env.get("GOENV") or go_source / "go/env"), f"{go_copy}/go/env", lines)
    yield _ConfigFile(cargo_config(env), ".cargo/config.toml", toml)
    credentials = cargo_config(env, "credentials")
    yield _ConfigFile(credentials, ".cargo/credentials.toml", formats.filter_cargo_credentials)


def _pip_indexes(files: dict[str, str], env: dict[str, str]) -> Iterator[str]:
    yield from f"{env.get('PIP_INDEX_URL', '')} {env.get('PIP_EXTRA_INDEX_URL', '')}".split()
    for text in (text for name, text in files.items() if name.endswith("pip.conf")):
        with contextlib.suppress(ValueError):
            for section in formats.parse_ini(text).values():
                urls = (value for key, value in section.items() if key.endswith(("index-url", "index_url")))
                yield from " ".join(urls).split()


def _uv_indexes(files: dict[str, str], env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name, which may be empty, and the URL of each index that uv asks about every package."""
    for variable in "UV_INDEX", "UV_EXTRA_INDEX_URL":
        for entry in env.get(variable, "").split():
            name, _, url = entry.rpartition("=")
            yield name, url
    for text in (text for name, text in files.items() if name.endswith("uv.toml")):
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):  # uv refuses such a file.
            document = tomllib.loads(text)
            for table in document, document.get("pip", {}):
                yield from (("", url) for url in table.get("extra-index-url", []))
            for index in document.get("index", []):
                if not index.get("explicit"):
                    yield index.get("name", ""), index["url"]
