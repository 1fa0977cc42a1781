import time

import psutil


def until(condition, timeout=20, describe=lambda: ""):
    """Poll `condition` until it returns a true value, and return that.

    On a timeout, fail with `describe()`.
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s\n{describe()}"
        time.sleep(pause := min(pause * 1.5, 0.1))
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
