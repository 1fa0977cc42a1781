"""The entry point of `graithd`."""

import os
import sys


def main() -> None:
    if not (sys.flags.safe_path and sys.flags.ignore_environment):
        # Python restarts with these flags before any import that a `protocol` folder on PYTHONPATH could
        # shadow.
        os.execv(sys.executable, [sys.executable, "-P", "-E", "-m", "graithd", *sys.argv[1:]])
    from graithd.program import run

    code = run()
    sys.stdout.flush()
    os._exit(code)  # Every agent is blocked until the next daemon is up, so Python's cleanup is skipped.


if __name__ == "__main__":
    main()
