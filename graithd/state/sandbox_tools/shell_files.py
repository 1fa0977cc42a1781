"""Writes the start-up files of a sandbox's shells. The person's own can hold secrets, so it gets none."""

import contextlib
import re
import shlex
from pathlib import Path

_ALIAS = re.compile(
    r"""^alias[ \t]+([\w.-]+=(?:'[^'\n]*'|"[^"\n`$\\]*"|[\w./-]+))[ \t]*(?:#.*)?$""", re.MULTILINE
)
# Any other alias could give a password to its command, in a way that no pattern would find.
_PLAIN_COMMAND = re.compile(
    r"(?:ls|eza|exa|lsd|tree|cd|clear|cp|mv|rm|mkdir|df|du|less|bat|diff|[ef]?grep|rg|fd|n?vim|git)"
    r"(?: +(?:--?[A-Za-z][A-Za-z-]*(?:=(?:auto|always|never))?|-\d*|[a-z]+(?:-[a-z]+)*|[./~]+))* *"
)
_EDITING_MODE = re.compile(r"^(?:set -o (?:vi|emacs)|bindkey -[ve])$", re.MULTILINE)

# The system's profile resets PATH, and the person's, which would add to it again, is not there.
_PROFILE = 'PATH="${SANDBOXED_PATH:-$PATH}"\n'
_NVM = 'nvm() { unset -f nvm; . "${NVM_DIR:-$HOME/.nvm}/nvm.sh" --no-use && nvm "$@"; }\n'


def shell_files(env: dict[str, str]) -> dict[str, str]:
    """Return the content of each start-up file, by its path below the sandbox's home."""
    home, nvm = Path.home(), _NVM if env.get("NVM_DIR") else ""
    bash = _habits(_read(home / ".bashrc") + _read(home / ".bash_aliases"))
    zsh = _habits(_read(Path(env.get("ZDOTDIR") or home, ".zshrc")))
    return {
        ".profile": _PROFILE,
        ".bash_profile": ". ~/.profile\n. ~/.bashrc\n",
        ".zprofile": _PROFILE,
        ".bashrc": nvm + bash,
        ".zshrc": nvm + zsh,  # Without this file, zsh would begin by offering to write one.
    }


def _habits(text: str) -> str:
    """Return the commands that give `gr shell` the plain aliases and the editing mode of a start-up file."""
    lines = [":", *_EDITING_MODE.findall(text)]
    for definition in _ALIAS.findall(text):
        if _PLAIN_COMMAND.fullmatch(command := shlex.split(definition)[0].partition("=")[2]):
            # An alias such as `ls=eza` must not hide a command in favour of one that the sandbox lacks.
            lines.append(f"if command -v {command.split()[0]} >/dev/null; then alias {definition}; fi")
    return 'if [ -n "${GRAITH_WORKTREE-}" ]; then\n' + "".join(f"  {line}\n" for line in lines) + "fi\n"


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text("utf-8-sig", "replace") + "\n"
    return ""
