"""Conversations, and the append-only transcript files that store them."""
