"""Checks that other users cannot read graith's private files, or change its config."""

import functools
import os
import stat
from collections.abc import Iterator

from graithd.doctor.context import DoctorContext, DoctorResult
from protocol.config.document import as_table, without_secrets
from protocol.paths import default_config, tilde


def check(context: DoctorContext) -> Iterator[DoctorResult]:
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
            yield DoctorResult(
                "failure",
                f"{tilde(path)} is a link, or belongs to another user",
                "take it back with chown, or remove it",
            )
        elif mode & bits:
            all_private, fix = False, functools.partial(path.chmod, mode & ~bits)
            writable = mode & bits & 0o022
            cause = f"other users can {'change' if writable else 'read'} {tilde(path)} (mode {mode:o})"
            yield DoctorResult("failure" if writable else "warning", cause, f"chmod {mode & ~bits:o} it", fix)
    if all_private:
        yield DoctorResult("ok", "no other user has access to graith's files")
