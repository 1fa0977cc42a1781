"""Recognises what every permission mode refuses: commands that wreck a machine, and files of secrets."""

import os
import re
from pathlib import Path

from gr.agent.data_dir import agent_home
from gr.agent.permissions.shell_parser import ShellLine
from gr.agent.workspace import real_path
from protocol.agent_clis import LOGIN_FILES
from protocol.paths import Paths

_SYSTEM = """
bin boot dev etc home lib lib64 opt root sbin srv usr usr/bin usr/lib var Applications Library System Users
"""
_DISK = re.compile(r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk)")
_FORK_BOMB = re.compile(r"(?<![\w:])([\w:]+)\s*\(\)\s*\{\s*\1\s*\|\s*\1\s*&")

_SECRET_NAME = re.compile(
    r"\.env(?!.*\.(example|sample|template|dist|d\.ts)$)(\..*)?|\.envrc|.*\.(pem|key|p12|pfx)"
    r"|id_[^.]+|id_(rsa|dsa|ecdsa|ed25519)\.(bak|old|orig)|\..*_history|fish_history|\.(netrc|pgpass|pypirc|git-credentials|credentials\.json)",
    re.IGNORECASE,
)
_SECRET_IN_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube/config", ".docker/config.json", ".npmrc", ".password-store"),
    *(".config/gh/hosts.yml", ".config/gcloud", ".config/git/credentials", ".cargo/credentials.toml"),
    "Library/Keychains",
    *LOGIN_FILES,
)


def is_critical(line: ShellLine) -> bool:
    """Whether a shell command line would wreck the machine, as `rm -rf /` would.

    This catches slips, and is no security barrier: a script can do the same things unnoticed.
    """
    folder = ""
    for command in line.commands:
        args = [word.text for word in command.words[1:]]
        if command.program == "cd":
            folder = os.path.join(folder, args[0] if args else "~")
        elif _wrecks(command.program, args, folder):
            return True
    return any(_DISK.match(word.text) for word in line.outputs) or bool(_FORK_BOMB.search(line.text))


def _wrecks(program: str, args: list[str], folder: str) -> bool:
    if program == "dd" and any(arg.startswith("if=") for arg in args):
        return True
    if program in ("dd", "tee", "cp", "shred"):
        return any(_DISK.match(arg.removeprefix("of=")) for arg in args)
    if program in ("rm", "chmod", "chown"):
        recursive = any(re.fullmatch(r"-[a-zA-Z]*[rR][a-zA-Z]*|--rec.*", arg) for arg in args)
        return recursive and any(_is_vital(folder, arg) for arg in args if arg and not arg.startswith("-"))
    return program.partition(".")[0] in ("mkfs", "wipefs")


def _is_vital(folder: str, path: str) -> bool:
    """Whether `path`, relative to `folder`, is a system folder, the home folder or one of its parents."""
    own = os.path.expanduser("~")
    whole = os.path.join(
        *(re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: own, each) for each in (folder, path))
    )
    place = re.sub(r"/+", "/", os.path.normpath(re.sub(r"(?<=/)\*$", "", whole)))
    return place.startswith("/") and (Path(own).is_relative_to(place) or place[1:] in _SYSTEM.split())


class SecretFiles:
    """Recognises files that hold secrets, by their names and locations."""

    def __init__(self) -> None:
        own = Paths().token, agent_home() / "providers.json"
        places = [*(Path.home() / name for name in _SECRET_IN_HOME), *own]
        # The paths are in lower case, since macOS opens ~/.SSH as ~/.ssh.
        self._places = tuple({f"{path}/".lower() for place in places for path in (place, real_path(place))})

    def is_secret(self, path: str | Path) -> bool:
        """Whether the path is a secret file, or is a link to one."""
        return self.has_secret_name(str(path)) or self.has_secret_name(os.path.realpath(path))

    def has_secret_name(self, path: str) -> bool:
        """Whether the path itself is that of a secret file. Links are not followed."""
        name = os.path.basename(path)
        if name.startswith("id_") and (name.endswith(".pub") or os.path.isdir(path)):
            return False
        environ = path.startswith("/proc/") and name == "environ"
        return environ or f"{path}/".lower().startswith(self._places) or bool(_SECRET_NAME.fullmatch(name))
