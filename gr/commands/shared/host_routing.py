"""Decides which host a command is for, and runs it there through ssh if its `HostMode` says so."""

import os
from typing import NoReturn

import click

from gr.client.connector import Connector, host_of
from gr.client.hosts.remote import RemoteConnector
from gr.commands.shared.declaration import GrCommand, HostMode
from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.paths import current_directory


def route(home: Connector, host: str | None, sessions: list[str], args: list[str], json: bool) -> Connector:
    """Return the connector for the host that `--host` or the names of `sessions` point to.

    If the command has to run on that host, replace this process with ssh, which runs `gr` there with `args`.
    """
    mode = _current_host_mode()
    if host == "auto":
        if mode != "one_daemon_or_auto":
            raise click.UsageError("only `gr new` takes --host auto")
        return home
    if mode == "several_daemons":
        return home.for_host(host)
    hosts = {host_of(name) or host for name in sessions} | ({host} - {None})
    if len(hosts) > 1:
        raise click.UsageError("name one host's sessions at a time")
    connector = home.for_host(hosts.pop())
    if mode in ("one_daemon", "one_daemon_or_auto") or not isinstance(connector, RemoteConnector):
        return connector
    if mode == "run_there_for_person" and session_token():
        raise GraithError(
            "forbidden", "a session cannot run this on another host", "run it from your own terminal"
        )
    if mode == "run_there_in_folder":
        _require_folder(connector)
    if host:
        args = _without_option(args, "--host")
    if home.config:
        args = _without_option(args, "--config")  # It names a file on this machine.
    args = [_without_host_prefix(arg, sessions) for arg in args]
    return _run_there(connector, ["--json", *args] if json else args)


def _current_host_mode() -> HostMode:
    """Return the `HostMode` of the running command or its group. A bare `gr` has that of `gr attach`."""
    context: click.Context | None = click.get_current_context()
    while context:
        if isinstance(context.command, GrCommand):
            return context.command.hosts
        context = context.parent
    return "one_daemon"


def _without_option(args: list[str], option: str) -> list[str]:
    """Remove an option and its value. Only the first goes, since `gr sandbox why` has a --host of its own."""
    at = next(at for at, arg in enumerate(args) if arg.partition("=")[0] == option)
    return args[:at] + args[at + (2 if args[at] == option else 1) :]


def _without_host_prefix(arg: str, sessions: list[str]) -> str:
    """Remove the `HOST:` from an argument that is one of `sessions`, alone or as in `--flag=HOST:NAME`."""
    flag = arg[: arg.find("=") + 1] if arg.startswith("--") else ""
    name = arg.removeprefix(flag)
    return flag + name.partition(":")[2] if host_of(name) and name in sessions else arg


def _require_folder(remote: RemoteConnector) -> None:
    """Fail if the host lacks the current folder, since the command would then run in the home folder."""
    from protocol.messages.hosts import GetMachine

    with remote.connect() as client:
        if not client.request(GetMachine(here := current_directory())).has_folder:
            cause = f"{remote.host} has no folder {remote.path_map.to_remote(here)}"
            raise GraithError("not_found", cause, f"clone it there, or map it in hosts.{remote.host}.repos")


def _run_there(remote: RemoteConnector, args: list[str]) -> NoReturn:
    folder = remote.path_map.to_remote(current_directory())
    terminal = os.isatty(0) and os.isatty(1)
    argv = remote.ssh.gr_argv(args, may_ask=os.isatty(2), terminal=terminal, folder=folder)
    os.chdir(remote.ssh.folder)
    os.execvp(argv[0], argv)
