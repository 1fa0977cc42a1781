"""The entry point of `gr`."""

import gc
import os
import sys


def main() -> None:
    # A project on PYTHONPATH may have a `protocol` folder of its own, so those entries are moved last.
    install_folder = os.path.dirname(os.path.dirname(__file__))
    pythonpath = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)} - {
        install_folder
    }
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in pythonpath)
    # Imports create no garbage, and collecting during them would cost a tenth of the start-up time.
    gc.disable()
    if sys.argv[1:] in (["daemon", "stdio"], ["daemon", "stdio", "--no-start"]):
        # This path skips importing click, because the person has already waited for one gr to start.
        from gr.client.hosts.stdio import serve

        gc.enable()
        sys.exit(serve(start="--no-start" not in sys.argv))
    from gr.cli import run

    gc.freeze()
    gc.enable()
    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
