"""Interprets the parts of `[messages.nats]` that can be used without importing nats-py."""

import importlib.util
import re
import socket

from protocol.config.schema import Nats
from protocol.errors import GraithError


def own_host_name(settings: Nats) -> str:
    """Return this machine's name on NATS: `messages.nats.host`, or else its short host name."""
    name = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0], flags=re.ASCII)
    return settings.host or name.strip("-")[:64] or "localhost"


def url_without_secrets(settings: Nats) -> str:
    """Return the server's URL without any user name, password or token."""
    return re.sub(r"//.*@", "//", settings.url)


def check_installed() -> None:
    importlib.invalidate_caches()  # nats-py may have been installed since the daemon started.
    if not importlib.util.find_spec("nats"):
        hint = "install graith[nats], and run `gr daemon reload`"
        raise GraithError("not_installed", "[messages.nats] needs nats-py", hint)
