"""What Tab offers. None of it starts a daemon, prints an error, or keeps the shell waiting."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable

import click
import msgspec

from gr.client.connector import Connector, host_of
from protocol.errors import GraithError

PATIENCE = 2
_OF_SESSIONS = "sessions", "deleted_sessions", "recipients"

_Source = Callable[[Connector], Iterable[str]]


class _Stored(msgspec.Struct):
    name: str
    deleted_at: object = None


class _Schedule(msgspec.Struct):
    plan: _Stored


class _Schedules(msgspec.Struct):
    schedules: list[_Schedule]


def _completer(source: _Source) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
        if parameter.name == "words" and context.params.get("words"):
            return []  # The session has been named, and the rest is text.
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.alarm(PATIENCE)
        with contextlib.suppress(GraithError, OSError, ValueError):
            host = host_of(begun) if source.__name__ in _OF_SESSIONS else None
            connector = context.obj.connector.at(
                host or (context.obj.host if source.__name__ != "hosts" else None)
            )
            connector.home.labels = bool(host)
            return [name for name in source(connector) if name.startswith(begun)]
        return []

    return complete


def _sessions(connector: Connector, deleted: bool) -> list[str]:
    """With no daemon, from its file: after a reboot, `gr restart` is the first thing to be completed."""
    from protocol.messages.sessions import ListSessions

    if client := connector.dial():
        names = [each.name for each in client.request(ListSessions(deleted, fresh=False)).sessions]
        return names + [f"{host}:" for host in connector.others]
    if connector.host:
        return []
    state = msgspec.json.decode(connector.paths.state.read_bytes(), type=dict[str, msgspec.Raw])
    stored = msgspec.json.decode(state.get("sessions", b"[]"), type=list[_Stored])
    return [each.name for each in stored if bool(each.deleted_at) == deleted]


@_completer
def sessions(connector: Connector) -> list[str]:
    return _sessions(connector, deleted=False)


@_completer
def deleted_sessions(connector: Connector) -> list[str]:
    return _sessions(connector, deleted=True)


@_completer
def recipients(connector: Connector) -> list[str]:
    has_sessions = connector.host or connector.paths.state.exists()
    return ["human", *(_sessions(connector, deleted=False) if has_sessions else [])]


@_completer
def topics(connector: Connector) -> list[str]:
    from protocol.messages.messaging import ListTopics

    client = connector.dial()
    return [each.name for each in client.request(ListTopics()).topics if not each.inbox_of] if client else []


@_completer
def schedules(connector: Connector) -> list[str]:
    if connector.host:
        from protocol.messages.schedules import ListSchedules

        client = connector.dial()
        return [each.name for each in client.request(ListSchedules()).schedules] if client else []
    stored = msgspec.json.decode(connector.paths.schedules.read_bytes(), type=_Schedules)
    return [each.plan.name for each in stored.schedules]


@_completer
def agents(connector: Connector) -> list[str]:
    from protocol.config.load import load_config

    return list(load_config(connector.config_path)[0].agents)


@_completer
def hosts(connector: Connector) -> list[str]:
    from protocol.config.load import load_config

    return list(load_config(connector.config_path)[0].hosts)


@_completer
def models(connector: Connector) -> list[str]:
    from protocol.config.providers import PROVIDERS

    return [f"{name}/{provider.model}" for name, provider in PROVIDERS.items()]


@_completer
def config_keys(connector: Connector) -> list[str]:
    from protocol.config.document import as_table, flattened
    from protocol.config.load import load_config

    return list(flattened(as_table(load_config(connector.config_path)[0])))
