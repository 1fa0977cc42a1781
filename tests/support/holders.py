"""A daemon that can list the places in its memory that hold a given text, such as a session's id."""

import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
from collections import deque
from pathlib import Path
from types import MethodType

from tests.support.waiting import until

# These are history, which is capped and outlasts a session on purpose: recent events and finished merges.
_HISTORY = "protocol.messages.agents", "graithd.flows.merge.entries"


class InspectedDaemon:
    def __init__(self, world):
        self._question, self._answer = world.root / "question", world.root / "answer"
        world.paths.make_run_dir()
        code = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
        code += "from tests.support.holders import run_daemon; sys.exit(run_daemon())"
        with world.paths.stderr.open("ab") as errors:
            argv = [sys.executable, "-c", code, world.root, "--detach"]
            options = {"env": world.env, "stdout": subprocess.PIPE, "stderr": errors}
            subprocess.run(argv, cwd=world.home, check=True, start_new_session=True, **options)
        self._pid = world.daemon()["pid"]
        self.holders_of("no session")  # The first question fixes where the later ones look.

    def holders_of(self, text):
        """Return a path such as `ConflictRadar._scanners[].snapshots[]` for each place that holds `text`."""
        self._question.write_text(text)
        self._answer.unlink(missing_ok=True)
        os.kill(self._pid, signal.SIGUSR1)
        until(self._answer.exists)
        return json.loads(self._answer.read_text())


def run_daemon():
    """Run the daemon. At SIGUSR1 it searches from the objects that it had before it had any session."""
    from graithd.daemon import Daemon
    from graithd.program import run

    folder, serve, roots = Path(sys.argv.pop(1)), Daemon.run, []

    def answer():
        if not roots:
            gc.unfreeze()
            roots.extend(each for each in gc.get_objects() if _module_of(each).startswith("graithd."))
        (draft := folder / "answer.new").write_text(
            json.dumps(_search(roots, (folder / "question").read_text()))
        )
        draft.replace(folder / "answer")

    async def serve_and_answer(*args):
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, answer)
        await serve(*args)

    Daemon.run = serve_and_answer
    return run()


def _search(roots, text):
    found, seen, queue = set(), {}, deque((type(root).__name__, root) for root in roots)
    while queue:
        path, value = queue.popleft()
        if isinstance(value, str | Path):
            if text in str(value):
                found.add(path)
        elif id(value) not in seen:
            seen[id(value)] = value
            queue.extend((path + step, part) for step, part in _parts_of(value))
    return sorted(found)


def _parts_of(value):
    if isinstance(value, dict):
        return [("[]", part) for part in (*value, *value.values())]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [("[]", part) for part in value]
    if isinstance(value, MethodType):
        return [("", value.__self__)]
    if not _module_of(value).startswith(("graithd.", "protocol.")) or _module_of(value) in _HISTORY:
        return []
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__dict__", ())
    return [(f".{name}", getattr(value, name)) for name in names]


def _module_of(value):
    return str(type(value).__module__)
