"""A daemon whose wall clock a test sets, since it cannot set the machine's."""

import subprocess
import sys

_DAEMON = """
import pathlib, sys, time

real_time, offset = time.time, pathlib.Path(sys.argv.pop(1))
time.time = lambda: real_time() + float(offset.read_text())

import graithd.state.records as records

records.now = lambda: records.datetime.fromtimestamp(time.time(), records.UTC)

from graithd.program import run

sys.exit(run())
"""


class FakeClock:
    def __init__(self, world):
        self._world = world
        self._offset = world.root / "clock-offset"
        self.set_ahead(0)

    def set_ahead(self, seconds):
        draft = self._offset.with_suffix(".new")
        draft.write_text(str(seconds))
        draft.replace(self._offset)

    def start_daemon(self):
        world = self._world
        world.paths.make_run_dir()
        with world.paths.stderr.open("ab") as errors:
            argv = [sys.executable, "-c", _DAEMON, self._offset, "--detach"]
            options = {"env": world.env, "stdout": subprocess.PIPE, "stderr": errors}
            subprocess.run(argv, cwd=world.home, check=True, start_new_session=True, **options)
