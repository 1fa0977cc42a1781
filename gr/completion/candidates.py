"""The names that Tab completion offers. Completion never starts a daemon, prints an error or waits long."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Sequence

import click
import msgspec

from gr.client.connector import Connector, host_of
from protocol.errors import GraithError

COMPLETION_TIMEOUT = 2

Completer = Callable[[click.Context, click.Parameter, str], list[str]]
_NameSource = Callable[[Connector], Iterable[str]]


class _StoredName(msgspec.Struct):
    """The fields of a stored session or schedule that completion needs."""

    name: str
    group: str | None = None
    deleted_at: object = None


class _StoredSchedule(msgspec.Struct):
    plan: _StoredName


class _StoredSchedules(msgspec.Struct):
    schedules: list[_StoredSchedule]


def _completer(source: _NameSource, names_sessions: bool = False) -> Completer:
    """Turn a function that lists names into a click completion callback.

    With `names_sessions`, a `HOST:` prefix in the typed text chooses the host to ask, in place of --host.
    """

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        given = context.params.get(str(parameter.name)) if parameter.nargs == -1 else None
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.alarm(COMPLETION_TIMEOUT)
        with contextlib.suppress(GraithError, OSError, ValueError):
            host = host_of(typed) if names_sessions else None
            own: Connector = context.obj.connector
            connector = own.for_host(host or context.obj.host)
            connector.local.prefix_names = bool(host)
            names = dict.fromkeys(source(connector))
            return [name for name in names if name.startswith(typed) and name not in (given or ())]
        return []

    return complete


def _session_completer(source: _NameSource) -> Completer:
    return _completer(source, names_sessions=True)


def first_word_only(completer: Completer) -> Completer:
    """Limit a completer to the first word of an argument such as `[SESSION] TEXT`."""
    return lambda context, parameter, typed: (
        [] if context.params.get(str(parameter.name)) else completer(context, parameter, typed)
    )


def _session_names(connector: Connector, deleted: bool = False, fan_outs: bool = False) -> list[str]:
    """Return the session names that Tab offers, from the daemon or else from its state file.

    The file matters after a reboot, when no daemon is running and `gr restart` is the first command typed.
    Each other host is offered too, as `HOST:`.
    """
    from protocol.messages.sessions import ListSessions, Session

    found: Sequence[Session | _StoredName]
    if client := connector.dial():
        found = client.request(ListSessions(deleted, fresh=False)).sessions
    elif connector.host:
        return []
    else:
        state = msgspec.json.decode(connector.paths.state.read_bytes(), type=dict[str, msgspec.Raw])
        stored = msgspec.json.decode(state.get("sessions", b"[]"), type=list[_StoredName])
        found = [each for each in stored if bool(each.deleted_at) == deleted]
    names = [each.name for each in found]
    if fan_outs:
        prefix = f"{connector.host}:" if connector.host and connector.local.prefix_names else ""
        names += [prefix + each.group for each in found if each.group]
    return names + [f"{host}:" for host in connector.other_hosts]


@_session_completer
def sessions(connector: Connector) -> list[str]:
    return _session_names(connector)


@_session_completer
def sessions_and_fan_outs(connector: Connector) -> list[str]:
    return _session_names(connector, fan_outs=True)


@_session_completer
def deleted_sessions(connector: Connector) -> list[str]:
    return _session_names(connector, deleted=True)


@_session_completer
def deleted_sessions_and_fan_outs(connector: Connector) -> list[str]:
    return _session_names(connector, deleted=True, fan_outs=True)


@_session_completer
def recipients(connector: Connector) -> list[str]:
    has_sessions = connector.host or connector.paths.state.exists()
    return ["human", *(_session_names(connector) if has_sessions else [])]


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
    stored = msgspec.json.decode(connector.paths.schedules.read_bytes(), type=_StoredSchedules)
    return [each.plan.name for each in stored.schedules]


@_completer
def agents(connector: Connector) -> list[str]:
    from protocol.config.load import load_config

    return list(load_config(connector.config_path)[0].agents)


def _host_names(connector: Connector) -> list[str]:
    from protocol.config.load import load_config

    return list(load_config(connector.config_path)[0].hosts)


def hosts(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    context.obj.host = None  # The value of --host is the word that is being completed.
    return _completer(_host_names)(context, parameter, typed)


@_completer
def models(connector: Connector) -> list[str]:
    from protocol.config.providers import PROVIDERS

    return [f"{name}/{provider.model}" for name, provider in PROVIDERS.items()]


@_completer
def config_keys(connector: Connector) -> list[str]:
    from protocol.config.document import as_table, flattened
    from protocol.config.load import load_config

    return list(flattened(as_table(load_config(connector.config_path)[0])))
