"""Hooks in Claude Code's format."""
