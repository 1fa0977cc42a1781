"""An agent for tests: it records how it was started and all that it reads, and prints what it is told to.

In the folder $PROBES/<session id>: `launch` (JSON), `input`, and `output`, a FIFO that it copies to its
terminal.
"""

import json
import os
import select
import sys
import tty
from pathlib import Path

folder = Path(os.environ["PROBES"], os.environ["GRAITH_SESSION_ID"])
folder.mkdir(parents=True, exist_ok=True)
if not (folder / "output").exists():
    os.mkfifo(folder / "output")
commands = os.open(folder / "output", os.O_RDWR)
tty.setraw(0)
with open(folder / "input", "wb", buffering=0) as record:
    launch = {"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "pid": os.getpid()}
    (folder / "draft").write_text(json.dumps({**launch, "tty": os.ttyname(0)}))
    (folder / "draft").rename(folder / "launch")
    while True:
        ready = select.select([0, commands], [], [])[0]
        if 0 in ready:
            record.write(os.read(0, 1 << 16) or sys.exit())
        if commands in ready:
            data = os.read(commands, 1 << 16)
            if data.startswith(b"\0exit"):
                sys.exit(int(data[5:]))
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
