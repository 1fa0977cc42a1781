"""Holds a session's terminal: its PTY, screen model, output log and attached viewers."""
