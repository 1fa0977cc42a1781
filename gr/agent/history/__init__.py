"""Conversations, and the append-only files that they are kept in."""
