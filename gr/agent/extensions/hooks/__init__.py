"""Runs the person's hook commands, which are written in Claude Code's format."""
