"""Finds the places from which programs outside any sandbox take code or commands.

A sandbox that could write to one of them could have its own code run unconfined.
"""

import os
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from graithd.sandbox.grants import covering_grant, sandbox_error
from protocol.paths import tilde

_IN_HOME = """
.agents bin .local/bin .local/lib Library/LaunchAgents Library/Python
.bashrc.d .zshrc.d .zsh .oh-my-zsh .xinitrc .xprofile .xsessionrc .pam_environment
.vim .vimrc .emacs .emacs.d .vscode .vscode-server .tmux .tmux.conf
.cargo/bin .cargo/config.toml .cargo/env .gradle/init.d .gradle/init.gradle
"""
_IN_CONFIG = """
graith git systemd autostart environment.d containers/systemd plasma-workspace hypr i3 sway
fish zsh nushell direnv mise nvim emacs Code tmux kitty ghostty wezterm alacritty
"""
_IN_DATA = "systemd applications dbus-1 bash-completion fish direnv nvim"
_IN_SYSTEM = "/etc", "/var/spool/cron", "/Library/LaunchAgents", "/Library/LaunchDaemons"
_PUSHED_TO = "objects", "refs", "logs"  # These folders of a bare repository hold no hooks or config.

# A grant can be a huge tree, and is searched at every launch, so the search has bounds.
MAX_DEPTH = 4
MAX_FOLDERS = 5000


def check_not_on_path(grants: list[str], env: dict[str, str], key: str) -> None:
    """Refuse a write grant that reaches a folder on the PATH, or a program that is linked from one."""
    if not grants:
        return
    folders = [Path(entry) for entry in env.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]
    linked = [path for each in folders if each.is_relative_to(Path.home()) for path in _linked_from(each)]
    _refuse_overlap(grants, folders + linked, key, "which your PATH leads to")


def check_not_obeyed(grants: list[str], key: str) -> None:
    """Refuse to let a sandbox write in a git folder, or where unsandboxed programs read settings or code.

    The folders that `narrow_bare_repository` returns are allowed. `key` names the config key in the error.
    """
    if not grants:
        return
    _refuse_overlap(grants, _settings_paths(), key, "which programs outside obey")
    for grant in grants:
        git_dir = next(filter(_is_git_dir, (Path(grant), *Path(grant).parents)), None)
        if git_dir and not (grant != str(git_dir) and grant in narrow_bare_repository(str(git_dir))):
            cause = f"{key} opens {tilde(grant)}, which reaches the git folder {tilde(git_dir)}"
            raise sandbox_error(cause, "git obeys the hooks and config there, so remove it")


def settings_in(folder: str) -> str | None:
    """Return a path at, above or below a folder from which programs outside take settings or code, if any."""
    places = (place for path in _settings_paths() for place in (str(path), os.path.realpath(path)))
    return next((x for x in places if covering_grant([folder], x) or covering_grant([x], folder)), None)


def narrow_bare_repository(grant: str) -> list[str]:
    """Return the folders that a push writes if the grant is a bare repository, and otherwise the grant."""
    folder = Path(grant)
    if folder.name == ".git" or not _is_git_dir(folder) or (folder / "index").exists():
        return [grant]
    return [str(path) for name in _PUSHED_TO if (path := folder / name).is_dir() and not path.is_symlink()]


def bare_repositories_of(grants: Iterable[str]) -> list[str]:
    """Return the bare repositories of which a sandbox may write a subfolder, such as `objects`.

    `grants` are the paths that it may write. To push, it must also be able to read the rest.
    """
    return [*dict.fromkeys(parent for parent in map(os.path.dirname, grants) if _is_git_dir(Path(parent)))]


def git_dirs_in(grants: Iterable[str]) -> list[str]:
    """Return the git folders, and the `.git` files that name one, at or below the granted paths.

    The search stops at `MAX_DEPTH` levels or `MAX_FOLDERS` folders for each path, so it can miss some.
    """
    found = []
    for grant in grants:
        folders = [(Path(grant), 0)]
        for folder, depth in folders:
            if _is_git_dir(folder):
                found.append(str(folder))
                continue
            # uv's cache holds an empty `.git` file, which names nothing.
            if os.path.isfile(file := folder / ".git") and os.path.getsize(file):
                found.append(str(file))
            if depth < MAX_DEPTH and len(folders) < MAX_FOLDERS:
                inner = (each for each in _entries(folder) if each.is_dir(follow_symlinks=False))
                folders += [(Path(each), depth + 1) for each in inner]
            elif _is_git_dir(file):
                found.append(str(file))
    return [path for path in found if not os.path.islink(path)]


def _refuse_overlap(grants: list[str], paths: list[Path], key: str, what: str) -> None:
    places = dict.fromkeys(place for path in paths for place in (str(path), os.path.realpath(path)))
    for grant, place in product(grants, places):
        if covering_grant([grant], place) or covering_grant([place], grant):
            cause = f"{key} opens {tilde(grant)}, which would let an agent change {tilde(place)}, {what}"
            raise sandbox_error(cause, "grant a folder that does not hold it")


def _settings_paths() -> list[Path]:
    home = Path.home()
    config = {home / ".config", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")}
    data = {home / ".local/share", Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")}
    paths = [home / name for name in _IN_HOME.split()] + [*map(Path, _IN_SYSTEM)]
    paths += [folder / name for folder in config for name in _IN_CONFIG.split()]
    paths += [folder / name for folder in data for name in _IN_DATA.split()]
    # The built-in agent's plugins and skills are often links to a repository of dotfiles.
    own = [home / ".agents", *(folder / "graith" for folder in config)]
    own += [folder / name for folder in own for name in ("plugins", "skills")]
    return paths + [path for folder in own for path in _linked_from(folder)]


def _linked_from(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if entry.is_symlink()]


def _is_git_dir(folder: Path) -> bool:
    return all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs"))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
