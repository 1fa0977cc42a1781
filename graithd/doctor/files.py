"""graith's own files: that they load, who can read them, and the room that they take."""

import contextlib
import functools
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.checks import CheckContext, CheckResult
from graithd.flows.schedules.file import read_schedules
from graithd.messaging.database import check_readable
from graithd.state.records import Record
from graithd.state.state_file import read_state
from graithd.workspaces.relink import moved_to
from protocol.config.document import as_table, without_secrets
from protocol.config.load import load_config
from protocol.errors import GraithError
from protocol.paths import Paths, default_config, tilde
from protocol.text import counted

LOW_DISK_BYTES, FULL_DISK_BYTES = 1 << 30, 50 << 20


def config(context: CheckContext) -> Iterator[CheckResult]:
    path = context.config_path
    try:
        _, warnings = load_config(path)
    except GraithError as error:
        yield CheckResult(
            "failure", str(error), "mend it with `gr config edit`, or start again with `gr config reset`"
        )
        return
    yield from (CheckResult("warning", warning, "mend it with `gr config edit`") for warning in warnings)
    if not warnings:
        yield CheckResult(
            "ok", tilde(path) if path.exists() else f"{tilde(path)} does not exist, so the defaults hold"
        )


def stored_records(paths: Paths) -> list[Record]:
    if not paths.state.exists() and (backup := paths.state.with_suffix(".json.bak")).exists():
        cause = f"{tilde(paths.state)} is missing"
        raise GraithError(
            "damaged_data", cause, f"copy {tilde(backup)} there, or remove that to start afresh"
        )
    return read_state(paths.state)


def state(context: CheckContext) -> Iterator[CheckResult]:
    live = [record for record in stored_records(context.paths) if not record.deleted_at]
    check_readable(context.paths.messages)
    yield CheckResult("ok", counted(len(live), "session"))
    for record in live:
        workspace = record.workspace
        has_moved = moved_to(workspace) or (workspace.repo and not workspace.repo.exists)
        if record.status != "creating" and not (os.path.isdir(workspace.path) or has_moved):
            cause = f"the folder of {record.name} is gone ({tilde(record.workspace.path)})"
            yield CheckResult("warning", cause, "`gr delete` tidies up, and `gr restore` then makes it again")
    read_schedules(context.paths.schedules)  # The daemon starts with a bad one, but runs no schedule.


def modes(context: CheckContext) -> Iterator[CheckResult]:
    paths, table = context.paths, as_table(context.config)
    private = paths.data, paths.run, paths.token, paths.data / "agent/providers.json"
    # Whoever can write the config can run a command as its owner.
    config, has_secrets = context.config_path, without_secrets(table) != table
    forbidden = dict.fromkeys(private, 0o077) | {config: 0o007 if has_secrets else 0o002}
    forbidden |= {config.parent: 0o002} if config == default_config() else {}
    all_private = True
    for path, bits in forbidden.items():
        if not path.exists():
            continue
        found = path.lstat() if path == paths.run else path.stat()
        mode, owners = stat.S_IMODE(found.st_mode), [os.getuid()] if path in private else [os.getuid(), 0]
        if found.st_uid not in owners or stat.S_ISLNK(found.st_mode):
            all_private = False
            yield CheckResult(
                "failure", f"{tilde(path)} is not your own", "take it back with chown, or remove it"
            )
        elif mode & bits:
            all_private, fix = False, functools.partial(path.chmod, mode & ~bits)
            writable = mode & bits & 0o022
            cause = f"other users can {'change' if writable else 'read'} {tilde(path)} (mode {mode:o})"
            yield CheckResult("failure" if writable else "warning", cause, f"chmod {mode & ~bits:o} it", fix)
    if all_private:
        yield CheckResult("ok", "graith's files are yours alone")


def disk(context: CheckContext) -> Iterator[CheckResult]:
    data = context.paths.data
    sizes = {entry.name: size_of(entry) for entry in data.iterdir()} if data.is_dir() else {}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:4]
    parts = ", ".join(f"{name} {format_size(sizes[name])}" for name in largest if sizes[name] >= 1e6)
    free = shutil.disk_usage(next(filter(Path.exists, [data, *data.parents]))).free
    text = f"{tilde(data)} takes {format_size(sum(sizes.values()))}{f' ({parts})' if parts else ''}"
    text += f", and {format_size(free)} is free"
    if free < LOW_DISK_BYTES:
        hint = "make room: `gr delete` what is done, and `gr purge` to empty the trash"
        yield CheckResult("failure" if free < FULL_DISK_BYTES else "warning", text, hint)
    else:
        yield CheckResult("ok", text)


def size_of(path: Path) -> int:
    total = 0
    below = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    for file in below if path.is_dir() and not path.is_symlink() else [str(path)]:
        with contextlib.suppress(OSError):
            total += os.lstat(file).st_blocks * 512
    return total


def format_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
