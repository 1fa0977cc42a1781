"""Stores the messages that sessions and the person send, and carries them between machines."""
