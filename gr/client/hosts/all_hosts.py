"""Sends a request to several hosts at once, and waits only briefly for a silent one."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

from gr.client.connector import Connector
from gr.client.hosts.remote import RemoteConnector, configured_hosts, remote_of
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice, Reply, Request
from protocol.messages.sessions import Session

SURVEY_TIMEOUT = 3.0
SILENT_HOST_TIMEOUT = 0.1  # This applies to a host that was silent before and still has no ssh connection.


class HostState(NamedTuple):
    name: str
    problem: str | None

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, "reachable": not self.problem, "problem": self.problem}


class HostSurvey(Generic[Reply]):
    """One request, sent to several hosts in parallel.

    The requests start when the object is created, so the caller can ask its own daemon meanwhile.
    """

    def __init__(self, hosts: Sequence[Connector], request: Request[Reply], start: bool = False) -> None:
        """Send `request` to each host, in a thread. With `start`, a daemon that is not running is started."""
        self._remotes = remotes = [remote_of(each, str(each.host)) for each in hosts]
        self._began = time.monotonic()
        self._results: dict[str, Reply | GraithError] = {}
        self._threads = [
            threading.Thread(target=self._ask, args=[x, request, start], daemon=True) for x in remotes
        ]
        for thread in self._threads:
            thread.start()

    def finish(self, timeout: float = SURVEY_TIMEOUT) -> tuple[dict[str, Reply], list[HostState]]:
        """Return the replies by host, and whether each host was reached, waiting at most `timeout` seconds.

        The time counts from when the requests were sent. A host that is silent for all of `SURVEY_TIMEOUT`
        gets an `Ssh.silence_marker` file, and later commands hardly wait for it. Its ssh keeps trying, and
        once that has connected the host gets the full time again.
        """
        for remote, thread in zip(self._remotes, self._threads, strict=True):
            still_silent = remote.ssh.silence_marker.exists() and not remote.ssh.is_connected
            thread.join(
                max(0, self._began + (SILENT_HOST_TIMEOUT if still_silent else timeout) - time.monotonic())
            )
            if thread.is_alive() and timeout >= SURVEY_TIMEOUT:
                remote.ssh.silence_marker.touch()
        results = {each.host: self._results.get(each.host) for each in self._remotes}
        replies = {host: x for host, x in results.items() if x is not None and not isinstance(x, GraithError)}
        problems = {
            host: str(x or f"{host} has not answered") for host, x in results.items() if host not in replies
        }
        return replies, [HostState(host, problems.get(host)) for host in results]

    def _ask(self, remote: RemoteConnector, request: Request[Reply], start: bool) -> None:
        try:
            with remote.connect(may_ask=False) if start else remote.reconnect(timeout=0) as client:
                self._results[remote.host] = client.request(request)
        except (GraithError, OSError) as error:
            self._results[remote.host] = from_os_error(error) if isinstance(error, OSError) else error


def remotes_of(home: Connector) -> list[RemoteConnector]:
    return [remote_of(home, name) for name in configured_hosts(home)]


def host_with_most_memory(home: Connector, repo: str | None) -> Connector:
    """Return the other host with the most free memory, among those that answer and have the repository.

    This starts the hosts' daemons if need be, and tells the person which host was chosen.
    """
    from protocol.messages.hosts import GetMachine

    if not (remotes := remotes_of(home)):
        raise GraithError("no_host", "there is no host to choose from", "add [hosts.NAME] to the config")
    machines, states = HostSurvey(remotes, GetMachine(repo), start=True).finish()
    free = {host: machine.free_bytes for host, machine in machines.items() if machine.has_folder}
    if not free:
        causes = (state.problem or f"{state.name} does not have the repository" for state in states)
        raise GraithError("host_down", f"no host can take the session ({'; '.join(causes)})")
    host = max(free, key=free.__getitem__)
    home.on_notice(Notice(f"{host} has the most free memory, {free[host] / 2**30:.1f} GiB.", "info"))
    return home.for_host(host)


def wait_in_parallel(waits: Sequence[Callable[[], list[Session]]], first: bool) -> list[Session]:
    """Call each function in `waits` in a thread of its own, and return all the sessions that they return.

    Each waits for one host's sessions. With `first`, return as soon as one succeeds, and fail only if all of
    them fail.
    """
    results = queue.SimpleQueue[list[Session] | Exception]()

    def run(wait: Callable[[], list[Session]]) -> None:
        try:
            results.put(wait())
        except Exception as error:
            results.put(error)

    for wait in waits:
        threading.Thread(target=run, args=[wait], daemon=True).start()
    reached: list[Session] = []
    for left in reversed(range(len(waits))):
        if isinstance(result := results.get(), list):
            reached += result
        elif not (first and left):
            raise result
        if first and reached:
            break
    return reached
