"""The checks that `gr doctor` makes of each configured host."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from gr.client.connector import Connector
from gr.client.hosts.all_hosts import remotes_of
from gr.client.hosts.remote import RemoteConnector
from protocol import __version__
from protocol.errors import GraithError
from protocol.messages.doctor import Finding
from protocol.messages.hosts import GetMachine


def findings(home: Connector) -> Iterator[Finding]:
    with ThreadPoolExecutor(32) as threads:
        yield from threads.map(_finding, remotes_of(home))


def _finding(remote: RemoteConnector) -> Finding:
    name, folders = remote.host, [*remote.settings.repos]
    try:
        with remote.reconnect(timeout=0) as client:
            free = client.request(GetMachine()).free_bytes
            missing = [x for x in folders if not client.request(GetMachine(os.path.expanduser(x))).has_folder]
    except GraithError as error:
        hint = error.hint or f"`ssh {remote.settings.ssh}` must work, with a key or an agent"
        return Finding("hosts", "warning" if error.code == "daemon_down" else "failure", error.message, hint)
    if missing:
        cause = f"{name} has no folder {remote.settings.repos[missing[0]]}"
        return Finding("hosts", "warning", cause, f"clone it there, or correct hosts.{name}.repos")
    if remote.handshake and (version := remote.handshake.daemon_version) != __version__:
        hint = "upgrade the older of the two, and restart its daemon"
        return Finding("hosts", "warning", f"{name} has version {version}, and this is {__version__}", hint)
    return Finding("hosts", "ok", f"{name} answers, and has {free / 2**30:.1f} GiB free")
