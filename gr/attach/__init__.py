"""Attaches the user's terminal to a session, and handles the prefix key's commands."""
