"""Every request has a handler, and the handler says who may make it."""

import importlib
import pkgutil

import pytest

import protocol.messages
from graithd.server import handlers
from graithd.server.authority import ANYONE, FAMILY, OWN_FAMILY, PERSON, SANDBOXED, SESSIONS, UNSANDBOXED
from graithd.server.routing import ROUTES, handles, route_for
from protocol.errors import GraithError
from protocol.messages import MESSAGE_TYPES, Done, Request
from protocol.messages.sessions import Stop

# A new request need not be added here. The table keeps these from being opened to more callers by accident.
RULES = {
    ANYONE: """
        GetDaemonStatus Create CancelCreate ListSessions GetSession Watch Detach Publish Send ReadPosts
        Ack ListTopics WatchEvents ListAgents FindConflicts AskSandbox
    """,
    PERSON: """
        StopDaemon RestartDaemon ReloadConfig RestartInterrupted Purge FollowMoves Decide SetBudget
        WatchTraffic Trust AddSchedule RemoveSchedule RunSchedule ResumeSchedule LendEnvironment
        GetSandboxOffer AnswerSandboxOffer Allow Revoke ApplyAllowances
    """,
    FAMILY: """
        Fork RunSetup Stop Restart Delete Rename Attach TypeText ReadOutput Interrupt Explain WatchScreen
        ReadDiff CheckSession
    """,
    UNSANDBOXED: """
        Restore GetMachine TakeSnapshot Fetch ListApprovals WatchApprovals WatchLoads ProposeProject
        Merge FollowMerges ListQueue CancelMerges Sync GetHead Prune Compare ListSchedules
        ListRuns GetProfile GetShell ListAllowances
    """,
    OWN_FAMILY: "SetSummary",
    SESSIONS: "AwaitMail Hook",
    SANDBOXED: "ReadAgentFiles ChangeSharedFile AddToHistory SyncDailyCharges OpenAgentDialog GetMcpToken",
}
THROUGH_PIPES = (
    "Ack Explain AskSandbox GetSession ListSessions ListTopics Publish ReadPosts Send SetSummary Watch"
)


@pytest.fixture(autouse=True)
def _import_messages_and_handlers():
    handlers.import_all()
    for module in pkgutil.iter_modules(protocol.messages.__path__):
        importlib.import_module(f"protocol.messages.{module.name}")


def test_every_request_has_a_handler():
    requests = {kind for kind in MESSAGE_TYPES.values() if issubclass(kind, Request) and kind is not Request}
    assert requests == ROUTES.keys()


def test_who_may_make_each_request():
    expected = {name: rule for rule, names in RULES.items() for name in names.split()}
    assert {
        kind.__name__: route.rule for kind, route in ROUTES.items() if kind.__name__ in expected
    } == expected
    assert {kind.__name__ for kind, route in ROUTES.items() if route.through_pipes} == {
        *THROUGH_PIPES.split()
    }


def test_a_message_with_no_handler_is_refused():
    with pytest.raises(GraithError, match="takes no request"):
        route_for(Done())


def test_a_handler_that_is_declared_wrongly_fails_at_import():
    with pytest.raises(TypeError, match="rule"):
        handles(Done)
    with pytest.raises(TypeError, match="has a handler already"):
        handles(Stop, ANYONE)
    with pytest.raises(TypeError, match="needs a `session` field"):
        handles(Done, FAMILY)
