"""Holds the keeper, a process that keeps every PTY open while the daemon is away, and the link to it."""
