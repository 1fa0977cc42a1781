"""Calls the functions of the C library that Python does not offer."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: object) -> int:
    """Call a function of libc with integers, bytes, None or ctypes objects, and raise OSError if it fails."""
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
