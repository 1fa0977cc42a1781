"""Runs a command such as `gr stop` on several sessions, which may be on different hosts.

Every name is resolved before anything is done, so a typo changes nothing. After that, a failure on one
session does not stop the others.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import click
import msgspec

from gr.client.connector import Connector, host_of, without_host
from gr.client.fan_outs import fan_out_members, find_session, list_sessions
from gr.commands.shared.invocation import CommandOutput, Invocation
from protocol.client import Client
from protocol.errors import Disconnected, GraithError, from_os_error
from protocol.messages.sessions import GetSession, Session, Sessions


class BatchTarget(NamedTuple):
    """One session or approval among the several that a command such as `gr stop` or `gr approve` acts on."""

    session: Session
    id: str  # The id to put in the request.
    problem: GraithError | None = None  # If set, nothing is done and this is reported as the failure.


class BatchError(msgspec.Struct):
    """A failure on one of a command's several sessions, as listed under `errors` in its JSON output."""

    name: str  # The session's name as a command takes it, so with `HOST:` for another host's.
    code: str
    message: str
    hint: str


# An action takes a client, the name or id to put in the request, and the name to call it by in the output.
BatchAction = Callable[[Client, str, str], CommandOutput]
# A resolver takes a host's client and the names that are meant for that host. It raises for an unknown name.
BatchResolver = Callable[[Client, list[str]], list[BatchTarget]]


def resolve_sessions(client: Client, names: list[str]) -> list[BatchTarget]:
    sessions, found = list_sessions(client), list[Session]()
    for name in names:
        if members := fan_out_members(sessions, name):
            found += members
        else:  # For an unknown name, the daemon's error suggests the nearest one.
            found.append(find_session(sessions, name) or client.request(GetSession(name)))
    return [BatchTarget(session, session.id) for session in found]


def run_batch(
    invocation: Invocation,
    names: Sequence[str],
    act: BatchAction,
    resolve: BatchResolver = resolve_sessions,
    order: Callable[[Session], tuple[object, ...]] = lambda session: (),
    json_key: Literal["sessions", "approvals"] = "sessions",
) -> CommandOutput:
    """Call `act` on each session or approval that `names` stand for, in that order unless `order` sorts them.

    With the name of a single session, return the output of `act`. Otherwise this does not return: it prints
    each outcome and exits, with code 1 if any failed. The JSON then lists the successes under `json_key`,
    beside `errors`.
    """
    names_by_host: dict[str | None, list[str]] = {}
    for name in names:
        names_by_host.setdefault(host_of(name) or invocation.host, []).append(name)
    if invocation.host and [*names_by_host] != [invocation.host]:
        raise click.UsageError("name one host's sessions at a time")
    if len(names_by_host) == 1:
        invocation.connector = invocation.connector.for_host(*names_by_host)

    with contextlib.closing(_HostClients(invocation.connector)) as clients:
        if len(names) == 1 and (output := _act_unless_fan_out(clients.get(*names_by_host), names[0], act)):
            return output
        found = [target for host, own in names_by_host.items() for target in resolve(clients.get(host), own)]
        # A session that stops or deletes itself ends this process too, so it has to go last.
        caller = invocation.local.handshake and invocation.local.handshake.session_id
        targets = sorted({x.id: x for x in found}.values(), key=lambda x: (x.id == caller, order(x.session)))
        done, errors = _act_on_each(invocation, clients, targets, act)
    invocation.print(CommandOutput({json_key: done, "errors": errors}, ""))
    raise click.exceptions.Exit(1 if errors else 0)


class _HostClients:
    """Keeps one connection open to each host that is used."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._clients: dict[str | None, Client] = {}

    def get(self, host: str | None) -> Client:
        if host not in self._clients:
            self._clients[host] = self._connector.for_host(host).connect()
        return self._clients[host]

    def close(self) -> None:
        """Close every connection. `get` opens new ones if it is called again."""
        while self._clients:
            self._clients.popitem()[1].close()


def _act_unless_fan_out(client: Client, name: str, act: BatchAction) -> CommandOutput | None:
    """Call `act` on one name, and return its output. Return None, with nothing done, for a fan-out's name."""
    try:
        return act(client, name, name)
    except GraithError as error:
        if error.code == "not_found" and fan_out_members(list_sessions(client), name):
            return None
        raise


def _act_on_each(
    invocation: Invocation, clients: _HostClients, targets: list[BatchTarget], act: BatchAction
) -> tuple[list[object], list[BatchError]]:
    """Call `act` on each session or approval in turn, and return the results and the failures.

    Unless the output is JSON, print each outcome as it comes.
    """
    done: dict[str, object] = {}
    errors = []
    for target in targets:
        if target.id in done:  # With --children, an earlier action can cover this target too.
            continue
        session, outcome = target.session, _attempt(clients, target, act)
        if isinstance(outcome, GraithError):
            name = f"{session.host}:{without_host(session.name)}" if session.host else session.name
            errors.append(BatchError(name, outcome.code, outcome.message, outcome.hint))
            if not invocation.json:
                invocation.fail(GraithError(outcome.code, f"{name}: {outcome.message}", outcome.hint))
            continue
        if isinstance(outcome.value, Sessions):
            done |= {each.id: each for each in outcome.value.sessions}
        else:
            done[target.id] = outcome.value
        if not invocation.json:
            invocation.print(outcome)
    return [*done.values()], errors


def _attempt(clients: _HostClients, target: BatchTarget, act: BatchAction) -> CommandOutput | GraithError:
    try:
        return target.problem or act(clients.get(target.session.host), target.id, target.session.name)
    except GraithError as error:
        if isinstance(error, Disconnected):
            clients.close()
        return error
    except OSError as error:
        return from_os_error(error)
