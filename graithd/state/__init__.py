"""The objects that own the daemon's state. The operations on that state are in `graithd.sessions`."""
