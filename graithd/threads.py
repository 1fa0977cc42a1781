"""Re-exports `finish_in_thread`, which is defined in `graithd.cancelling`."""

from graithd.cancelling import finish_in_thread

__all__ = ["finish_in_thread"]
