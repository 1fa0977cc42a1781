"""Recognises the environment of a schedule or a merge after a reboot, without storing any secret."""

import hmac
import os
import re
import secrets
from typing import Self

import msgspec

from protocol.environment import without_markers
from protocol.messages.sessions import Environment
from protocol.paths import Paths

# These are not secret and often differ between shells, so they are stored and put back.
_STORED = re.compile(
    r"PATH|MANPATH|INFOPATH|VIRTUAL_ENV|VIRTUAL_ENV_PROMPT|LANG|LANGUAGE|LC_\w+|TZ|TERM|COLORTERM"
)
# These describe one login, terminal or shell. The old values are useless after a reboot.
_LOGIN_SPECIFIC = re.compile(
    r"_|PWD|SHLVL|PS[1-4]|TMPDIR|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|ICEAUTHORITY|WINDOWID|WINDOWPATH|GPG_TTY"
    r"|GPG_AGENT_INFO|DBUS_\w+|SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|SESSION_MANAGER|MOTD_SHOWN"
    r"|XDG_(SESSION_\w+|SEAT\w*|VTNR|RUNTIME_DIR|ACTIVATION_TOKEN)|DESKTOP_STARTUP_ID|SWAYSOCK|I3SOCK"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID|MEMORY_PRESSURE_\w+|GIO_LAUNCHED_\w+"
    r"|SECURITYSESSIONID|LaunchInstanceID|XPC_\w+|__CF\w+|WSL_INTEROP|TERMINFO|FNM_MULTISHELL_PATH"
    r"|(TERM|ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|GNOME_TERMINAL|VTE|WT|VSCODE|HYPRLAND)_\w+"
    r"|(STARSHIP|ATUIN)_(SESSION|SESSION_KEY|HISTORY_ID)|SHELL_SESSION_ID|_P9K_\w+|P9K_\w+|GR_AGENT_MODE"
)


class EnvironmentFingerprint(msgspec.Struct, frozen=True):
    """Keyed digests of an environment's variables, and the values of the few that are not secret.

    The key is kept elsewhere, so a copy of the fingerprint is no help in guessing a value.
    """

    salt: bytes
    digests: dict[bytes, bytes]  # The key is the variable's name.
    stored: Environment

    @classmethod
    def of(cls, environment: Environment, key: bytes) -> Self:
        salt, digests, stored = secrets.token_bytes(16), {}, {}
        for text_name in without_markers(environment.decoded()):
            name = os.fsencode(text_name)
            if _STORED.fullmatch(text_name):
                stored[name] = environment.variables[name]
            elif not _LOGIN_SPECIFIC.fullmatch(text_name):
                digests[name] = _digest(key + salt, name, environment.variables[name])
        return cls(salt, digests, Environment(stored, environment.umask, environment.open_files))

    def differences(self, offered: Environment, key: bytes) -> list[str]:
        """Return the names of the fingerprinted variables that `offered` lacks, or has another value for."""
        return sorted(
            name.decode(errors="replace")
            for name, digest in self.digests.items()
            if name not in offered.variables
            or _digest(key + self.salt, name, offered.variables[name]) != digest
        )

    def rebuild(self, offered: Environment) -> Environment:
        """Return the fingerprinted environment, taking the values that were not stored from `offered`.

        `offered` must have no `differences`. Variables that describe the login, such as DISPLAY, get its
        current values. Its other variables are left out if the original lacked them.
        """
        usable = {
            os.fsencode(name)
            for name in without_markers(offered.decoded())
            if _LOGIN_SPECIFIC.fullmatch(name)
        }
        variables = {name: offered.variables[name] for name in usable | self.digests.keys()}
        return Environment(variables | self.stored.variables, self.stored.umask, self.stored.open_files)


def fingerprint_key(paths: Paths) -> bytes:
    """Return the secret key for `EnvironmentFingerprint`: the token with which the person's `gr` connects."""
    return paths.token.read_bytes().strip()


def lasting_variables(environment: Environment) -> dict[str, str]:
    """Return an environment's variables without those that differ between terminals and logins."""
    variables = without_markers(environment.decoded())
    names = variables.keys() - {"TERM", "COLORTERM"}
    return {name: variables[name] for name in names if not _LOGIN_SPECIFIC.fullmatch(name)}


def _digest(key: bytes, name: bytes, value: bytes) -> bytes:
    return hmac.digest(key, name + b"=" + value, "sha256")[:16]
