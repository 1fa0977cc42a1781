"""What every sandbox is granted: the system's files, the tools on the PATH, and a few variables."""

import fnmatch
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_LINUX = "/lib", "/lib32", "/lib64", "/proc", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/etc/resolv.conf"
_MACOS = (
    # /System is not granted whole, since /System/Volumes/Data holds every home.
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/System/iOSSupport"),
    *("/Library/Apple", "/Library/Frameworks", "/private/var/db/dyld", "/private/var/db/timezone"),
    # /usr/bin/git is a stub that runs the real git, from Xcode or its command line tools.
    *("/Applications", "/Library/Developer", "/private/var/select"),
    "/Library/Preferences/com.apple.dt.Xcode.plist",
)
SYSTEM_PATHS = [
    "/usr",
    "/bin",
    "/sbin",
    "/etc",
    "/dev/urandom",
    "/dev/random",
    *(_LINUX if sys.platform == "linux" else _MACOS),
]
# /dev/stderr leads to /dev/fd, which on Linux is a part of /proc.
DEVICES = "/dev/null", "/dev/zero", "/dev/tty", "/dev/full" if sys.platform == "linux" else "/dev/fd"

_PACKAGE_STORES = "/opt", "/nix/store", "/snap", "/home/linuxbrew/.linuxbrew"
_TOOLS_IN_HOME = (
    ".local/pipx",
    ".local/share/pipx",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/mise/installs",
    ".rustup",
    ".volta/tools",
    ".bun/install/global",
    *(".tool-versions", ".python-version", ".node-version", ".nvmrc", ".ruby-version", ".asdfrc"),
    *(".terminfo", ".inputrc", ".editorconfig", ".dircolors"),
)
_TOOL_VARIABLES = "PIPX_HOME", "RUSTUP_HOME"
_OF_NVM = "nvm.sh", "nvm-exec", "alias", "versions"
# One of these beside a `bin` folder marks Go, a JDK, conda or Maven, which need all that is beside it.
_INSTALLATION_MARKS = "pkg/tool", "lib/jrt-fs.jar", "conda-meta", "bin/m2.conf"
_CS_DARWIN_USER_TEMP_DIR = 65537
_BESIDE_BIN = "lib", "lib64", "libexec", "include", "pyvenv.cfg"

_ALLOWED_VARIABLES = """
PATH HOME USER LOGNAME SHELL PS1 LANG LANGUAGE LC_* TZ EDITOR VISUAL PAGER
TERM TERM_PROGRAM* TERMINFO* COLORTERM COLORFGBG NO_COLOR
HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
PYENV_ROOT PYENV_VERSION NVM_DIR NVM_BIN RUSTUP_HOME JAVA_HOME GOROOT
GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL
GIT_CONFIG_NOSYSTEM GRAITH_* GR_AGENT_MODE
"""


def allowed_variables(env: dict[str, str], patterns: Iterable[str] = ()) -> dict[str, str]:
    """Return the variables that every sandbox gets, and those that match the extra patterns."""
    patterns = [*_ALLOWED_VARIABLES.split(), *patterns]
    return {name: env[name] for pattern in patterns for name in fnmatch.filter(env, pattern)}


def links_in(folder: Path) -> list[Path]:
    """Return the symlinks in a folder, whose targets a grant of the folder does not cover."""
    try:
        return [Path(entry) for entry in os.scandir(folder) if entry.is_symlink()]
    except OSError:
        return []


def apple_temp_folder() -> list[str]:
    """Return the folder that `mktemp` and Apple's `git` and `make` use on macOS, whatever TMPDIR says."""
    folder = os.confstr(_CS_DARWIN_USER_TEMP_DIR) if sys.platform == "darwin" else None
    return [os.path.realpath(folder)] if folder else []


def docker_socket(env: dict[str, str]) -> str:
    """Return the path of the socket that Docker's client uses, or "" if it uses the network."""
    scheme, _, path = (env.get("DOCKER_HOST") or "unix:///var/run/docker.sock").partition("://")
    return path if scheme == "unix" and os.path.isabs(path) else ""


def tool_paths(
    env: dict[str, str], program: str = "", is_suspect: Callable[[Path], bool] = lambda link: False
) -> Iterator[Path]:
    """Yield the paths that `program` and the programs on the PATH need to be able to read.

    A `bin` or `shims` folder is not enough, since its programs load files from beside it. A link that
    `is_suspect` is followed only to a Python, as a virtualenv needs.
    """
    home = Path.home()
    yield from (*map(Path, _PACKAGE_STORES), *(home / name for name in _TOOLS_IN_HOME))
    yield from (Path(env[name]) for name in _TOOL_VARIABLES if env.get(name))
    yield from (Path(env["NVM_DIR"], name) for name in _OF_NVM if env.get("NVM_DIR"))
    folders = [Path(entry) for entry in env.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]
    links = [link for folder in folders if folder.is_relative_to(home) for link in links_in(folder)]
    yield from links
    for link in links:
        target = Path(os.path.realpath(link))
        if target.parent.name == "bin" and (target.name.startswith("python") or not is_suspect(link)):
            folders.append(target.parent)
    if program:
        real = Path(os.path.realpath(program))
        packages = [parent for parent in real.parents if parent.name == "node_modules"]
        yield Path(program)
        folders += packages[-1:] or [real.parent]
    for folder in dict.fromkeys(folders):
        yield folder.parent if folder.name == "shims" else folder
        if folder.name in ("bin", "condabin") and _is_installation(folder.parent):
            yield from folder.parent.glob("[!.]*")  # conda can keep tokens in a hidden file.
        if folder.name == "bin":
            yield from (folder.with_name(name) for name in _BESIDE_BIN)
            if folder.parent not in (home, home / ".local"):
                yield folder.with_name("share")


def _is_installation(folder: Path) -> bool:
    """Whether the folder holds one toolchain and nothing else."""
    is_shared = Path.home().is_relative_to(folder) or folder == Path.home() / ".local"
    return not is_shared and any(os.path.exists(folder / mark) for mark in _INSTALLATION_MARKS)
