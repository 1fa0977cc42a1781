"""What is refused in every mode: commands that wreck a machine, and files that hold secrets."""

import os
import re
from pathlib import Path

from gr.agent.home import home
from gr.agent.permissions.shell import Command, Line
from gr.agent.workspace import real
from protocol.paths import Paths

_EVERYTHING = re.compile(
    r"(|~|\$HOME|\$\{HOME\}|/(bin|boot|dev|etc|home|lib|root|sbin|usr|var|Users))(/[.*]?)*"
)
_DISK = re.compile(r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk)")
_FORK_BOMB = re.compile(r"(?<![\w:])([\w:]+)\s*\(\)\s*\{\s*\1\s*\|\s*\1\s*&")

_SECRET_NAME = re.compile(
    r"\.env(?!.*\.(example|sample|template)$)(\..*)?|\.envrc|.*\.(pem|key|p12|pfx)"
    r"|id_[^.]+|\..*_history|fish_history|\.(netrc|pgpass|pypirc|git-credentials|credentials\.json)",
    re.IGNORECASE,
)
_SECRET_IN_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube/config", ".docker/config.json", ".npmrc", ".password-store"),
    *(".config/gh/hosts.yml", ".config/gcloud", ".config/git/credentials", ".cargo/credentials.toml"),
    *(".codex/auth.json", ".gemini/oauth_creds.json", ".local/share/opencode/auth.json", "Library/Keychains"),
)


def is_critical(line: Line) -> bool:
    overwrites_disk = any(_DISK.match(word.text) for word in line.outputs)
    return overwrites_disk or bool(_FORK_BOMB.search(line.text)) or any(map(_wrecks, line.commands))


def _wrecks(command: Command) -> bool:
    args = [word.text for word in command.words[1:]]
    if command.program == "dd":
        return any(arg.startswith("if=") or _DISK.match(arg.removeprefix("of=")) for arg in args)
    if command.program in ("rm", "chmod", "chown"):
        recursive = any(re.fullmatch(r"-[a-zA-Z]*[rR][a-zA-Z]*|--rec.*", arg) for arg in args)
        short = (arg.replace(os.path.expanduser("~"), "~", 1) for arg in args if arg)
        return recursive and any(map(_EVERYTHING.fullmatch, short))
    return command.program.partition(".")[0] in ("mkfs", "wipefs")


class Secrets:
    def __init__(self) -> None:
        own = Paths().token, home() / "providers.json"
        places = [*(Path.home() / name for name in _SECRET_IN_HOME), *own]
        # Folded, since macOS opens ~/.SSH as ~/.ssh.
        self._places = tuple({f"{path}/".lower() for place in places for path in (place, real(place))})

    def hold(self, path: str | Path) -> bool:
        """By its own name, or by that of the file which it leads to."""
        return self.named(str(path)) or self.named(os.path.realpath(path))

    def named(self, path: str) -> bool:
        name = os.path.basename(path)
        if name.startswith("id_") and name.endswith(".pub"):
            return False
        environ = path.startswith("/proc/") and name == "environ"
        return environ or f"{path}/".lower().startswith(self._places) or bool(_SECRET_NAME.fullmatch(name))
