"""`gr merge --hand-back`: tells an agent why its merge failed, and detects when to try again."""

from graithd.flows.merge.entries import QueuedMerge
from graithd.flows.messages import send
from graithd.sessions.commits import SessionWork
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.workspaces.git.repository import current_base
from protocol.errors import GraithError

MAX_RETRIES = 3
WAITS_FOR_COMMIT = "a commit"


async def hand_back(fleet: Fleet, entry: QueuedMerge) -> None:
    """Send the agent the cause of its failed merge, and note on the entry whether that was done."""
    result, session = entry.result, fleet.sessions.get(entry.session_id)
    if not session or session.record.deleted_at:
        return
    if entry.retries >= MAX_RETRIES:
        result.message += f"; it has been handed back {MAX_RETRIES} times, and is not tried again"
        return
    hint = "Rebase on" if entry.options.method == "rebase" else "Merge in"
    try:
        work = SessionWork.of(session)
        base = await current_base(work.git, work.repo, entry.options.into) or await work.base()
        text = f"Your work could not be merged into {base.branch}: {result.message}. "
        text += f"{hint} your local `{await work.name_in_session(base)}`, put this right, and commit."
        text += " It is then tried again."
        if result.output:
            text += f"\n\nThe end of its output:\n{result.output}"
        await send.tell(session, text)
    except (GraithError, OSError) as error:
        result.message += f"; not handed back: {error}"
    else:
        result.handed_back, entry.waits_for = True, WAITS_FOR_COMMIT


async def retry_blocker(session: LiveSession, entry: QueuedMerge) -> str:
    """Return what a handed-back entry is still waiting for, or "" if it can be tried again."""
    if session.monitor.is_busy:
        return "the agent to end its turn"
    try:
        work = SessionWork.of(session)
        if await work.tree_git.commit_of(session.record.workspace.path, "HEAD") == entry.tried:
            return WAITS_FOR_COMMIT
        await work.check_no_git_operation()
        if not entry.options.commit and (await work.head_and_changes())[1].paths:
            return "the rest of its work to be committed"
    except (GraithError, OSError) as error:
        return f"the session ({error})"
    return ""
