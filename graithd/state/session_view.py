"""Builds the `Session` message that clients see, from a session's record and its live state."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from graithd.sandbox.level import level_of
from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from protocol.config.sandbox_mode import sandbox_mode
from protocol.config.schema import Config
from protocol.messages.sessions import LatestCheck, SandboxLevel, Session


def inbox_of(subscriber: str) -> str:
    """Return the name of the message stream that is the inbox of a session, or of the person."""
    return f"inbox:{subscriber}"


def setup_log(session: LiveSession) -> Path:
    return session.output_folder / "setup.log"


def purge_time(session: LiveSession) -> datetime | None:
    """Return when a deleted session is due to be purged, or None if it is not deleted or is kept for ever."""
    record = session.record
    retention = session.config.delete.retention
    return record.deleted_at + timedelta(seconds=retention) if record.deleted_at and retention else None


def view(session: LiveSession) -> Session:

    record = session.record
    workspace, tree, console = record.workspace, session.git_status.latest, session.console
    launch, output_at, summary = session.launch, console.last_output_at, record.summary
    # An expired summary is dropped if the agent has printed since it expired. Otherwise it only fades.
    if summary and output_at and output_at > summary.expires_at:
        summary = None
    dirty = tree.dirty if workspace.repo else False
    activity = session.monitor.activity
    seen, spent = activity.seen, activity.spent
    faded = bool(summary and time.time() > summary.expires_at)
    text = summary.text if summary else None
    if seen.tool and launch and (faded or not text):
        text, faded = f"Using {seen.tool}", False
    return Session(
        id=record.id,
        name=record.name,
        agent=record.agent,
        model=record.model,
        repo_path=workspace.repo.path if workspace.repo else None,
        repo_name=workspace.repo.name if workspace.repo else None,
        worktree_path=workspace.path,
        branch=tree.branch or workspace.branch,
        base_branch=workspace.base_branch,
        parent_id=record.parent_id,
        pid=launch.child.pid if launch and record.status == "running" else None,
        status=record.status,
        agent_status=seen.status if launch else "unknown",
        exit_code=record.exit_code,
        dirty=msgspec.UNSET if dirty is None else dirty,
        unsaved=list(tree.unsaved),
        unpushed_count=tree.unpushed,
        git_error=tree.error,
        diverged=bool(tree.divergence),
        diverged_reason=tree.divergence.advice if tree.divergence else None,
        conflicts=[session.services.registry.name_of(other) for other in session.conflicts],
        check=LatestCheck(check.status, check.commit, check.at) if (check := record.check) else None,
        check_outdated=bool(check and tree.commit not in (None, check.head, check.commit)),
        queue=session.queue_state,
        merged=_is_merged(session),
        port=record.port,
        group=record.group,
        subfolder=workspace.subfolder or None,
        setup=record.setup,
        setup_log=str(setup_log(session)) if record.setup else None,
        sandboxed=bool(record.sandbox),
        sandbox_level=_sandbox_level(record),
        no_sandbox_reason=why_unsandboxed(session.config, record),
        summary_text=text,
        summary_faded=faded,
        unread=session.services.messages.unread(record.id, inbox_of(record.id)),
        created_at=record.created_at,
        last_output_at=datetime.fromtimestamp(output_at, UTC) if output_at else None,
        workspace=workspace.kind,
        worktree_missing=not (record.deleted_at or record.status == "creating" or record.workspace.is_intact),
        attached=len(console.viewers),
        state_since=datetime.fromtimestamp(activity.since, UTC) if activity.since else record.created_at,
        unseen=activity.unseen,
        asleep=record.asleep,
        input_tokens=spent.input if spent else None,
        output_tokens=spent.output if spent else None,
        cost_usd=spent.dollars if spent and not spent.unpriced else None,
        budget_usd=record.budget,
        deleted_at=record.deleted_at,
        purge_at=purge_time(session),
    )


def why_unsandboxed(config: Config, record: Record) -> str | None:
    """Return why a session has no sandbox, with the way to one.

    Return None if it has one, or if nobody would expect it to: it is a shell, or the sandbox is off for all.
    """
    if record.sandbox:
        return None
    mode = sandbox_mode(config, record.agent) if record.agent in config.agents else "off"
    if mode in ("required", "default"):
        return (
            record.sandbox_obstacle or "the sandbox was off at the start: `gr fork` carries the work into one"
        )
    if mode == "exempt" or config.sandbox.enabled is False or config.sandbox.disabled:
        return None
    return record.sandbox_obstacle or f"the config gives {record.agent} none"


def _sandbox_level(record: Record) -> SandboxLevel:
    if not record.sandbox:
        return "none"
    if not record.launch:
        return level_of(record.sandbox).level
    return record.launch.sandbox_level or "partial"


def _is_merged(session: LiveSession) -> bool:
    """Whether the session has no uncommitted work, and its base has all of its commits.

    The conflict radar decides, if it has looked at this HEAD. Otherwise HEAD must be what was last merged.
    """
    record = session.record
    tree = session.git_status.latest
    if not tree.commit or tree.dirty:
        return False
    head, is_merged = session.merge_verdict or (None, False)
    return is_merged if head == tree.commit else bool(record.merged and record.merged[0] == tree.commit)
