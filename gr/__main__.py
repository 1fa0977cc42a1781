"""The entry point of `gr`."""

import gc
import os
import sys


def main() -> None:
    # A project on PYTHONPATH may well have a `protocol` folder of its own. Ours sits beside this package.
    home = os.path.dirname(os.path.dirname(__file__))
    theirs = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)} - {home}
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in theirs)
    gc.disable()  # Imports make no garbage, and collecting during them costs a tenth of the start-up.
    if sys.argv[1:] in (["daemon", "stdio"], ["daemon", "stdio", "--no-start"]):
        from gr.client.hosts.stdio import (
            serve,  # Without click, since another machine's gr has started already.
        )

        gc.enable()
        sys.exit(serve(start="--no-start" not in sys.argv))
    from gr.cli import run

    gc.freeze()
    gc.enable()
    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
