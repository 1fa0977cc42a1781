"""Checks that the stored sessions, messages and schedules load, and that each session's folder exists."""

import os
from collections.abc import Iterator

from graithd.doctor.context import DoctorContext, DoctorResult
from graithd.flows.schedules.file import read_schedules
from graithd.messaging.database import check_readable
from graithd.state.records import Record
from graithd.state.state_file import read_state
from graithd.workspaces.checkouts.relink import moved_to
from protocol.errors import GraithError
from protocol.paths import Paths, tilde
from protocol.text import counted


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    live = [record for record in stored_records(context.paths) if not record.deleted_at]
    check_readable(context.paths.messages)
    yield DoctorResult("ok", counted(len(live), "session"))
    for record in live:
        workspace = record.workspace
        has_moved = moved_to(workspace) or (workspace.repo and not workspace.repo.exists)
        if record.status != "creating" and not (os.path.isdir(workspace.path) or has_moved):
            cause = f"the folder of {record.name} is gone ({tilde(record.workspace.path)})"
            yield DoctorResult(
                "warning", cause, "run `gr delete` on it, and then `gr restore` to check it out again"
            )
    # The daemon starts even with a damaged file, but then runs no schedule.
    read_schedules(context.paths.schedules)


def stored_records(paths: Paths) -> list[Record]:
    if not paths.state.exists() and (backup := paths.state.with_suffix(".json.bak")).exists():
        cause = f"{tilde(paths.state)} is missing"
        raise GraithError(
            "damaged_data", cause, f"copy {tilde(backup)} there, or remove that to start afresh"
        )
    return read_state(paths.state)
