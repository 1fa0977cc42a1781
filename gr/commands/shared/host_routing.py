"""Decides which host a command is for, and runs there those that need more than its daemon."""

import os
from typing import NoReturn

import click

from gr.client.connector import host_of
from gr.client.hosts.remote import RemoteConnector
from gr.commands.shared.invocation import Invocation
from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.paths import current_directory

_RUN_THERE = {"agent", "config", "daemon", "doctor", "init", "pr", "sandbox", "shell", "version"}
_THE_PERSONS = {"config", "daemon"}


def turn_to_host(invocation: Invocation, named: list[str]) -> None:
    """`named` are the sessions that the command was given."""
    context, home = click.get_current_context(), invocation.connector.home
    while context.parent and context.parent.parent:
        context = context.parent
    command = context.command.name
    if invocation.host == "auto":
        if command != "new":
            raise click.UsageError("only `gr new` takes --host auto")
        return
    hosts = {host_of(name) or invocation.host for name in named} | ({invocation.host} - {None})
    if len(hosts) > 1:
        if command == "wait":
            invocation.connector = home.at(invocation.host)
            return
        raise click.UsageError("name one host's sessions at a time")
    invocation.connector = connector = home.at(hosts.pop())
    if command in _RUN_THERE and isinstance(connector, RemoteConnector):
        if command in _THE_PERSONS and session_token():
            raise GraithError("forbidden", "only the person can do this", "run it outside any session")
        if command == "agent":
            _require_folder(connector)
        args = _less_option(invocation.args, "--host") if invocation.host else invocation.args
        args = _less_option(args, "--config") if home.config else args  # It is a file of this machine's.
        args = [_less_host(arg, named) for arg in args]
        _run_there(connector, ["--json"] * invocation.json + args, invocation.has_terminal)


def _less_option(args: list[str], option: str) -> list[str]:
    """Only the first, since `gr sandbox why` has a --host of its own."""
    at = next(at for at, arg in enumerate(args) if arg.partition("=")[0] == option)
    return args[:at] + args[at + 1 + (args[at] == option) :]


def _less_host(arg: str, named: list[str]) -> str:
    flag = "--session=" if arg.startswith("--session=") else ""
    return flag + arg.partition(":")[2] if host_of(arg) and arg.removeprefix(flag) in named else arg


def _require_folder(remote: RemoteConnector) -> None:
    """Or the agent would set to work in the home folder there."""
    from protocol.messages.hosts import GetMachine

    with remote.connect() as client:
        if not client.request(GetMachine(here := current_directory())).has_folder:
            cause = f"{remote.host} has no folder {remote.places.to_remote(here)}"
            raise GraithError("not_found", cause, f"clone it there, or map it in hosts.{remote.host}.repos")


def _run_there(remote: RemoteConnector, args: list[str], terminal: bool) -> NoReturn:
    folder = remote.places.to_remote(current_directory())
    argv = remote.ssh.gr(args, may_ask=os.isatty(2), terminal=terminal, folder=folder)
    os.chdir(remote.ssh.folder)
    os.execvp(argv[0], argv)
