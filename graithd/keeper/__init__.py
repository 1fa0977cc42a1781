"""The keeper, which holds every PTY open while the daemon is away, and the link to it."""
