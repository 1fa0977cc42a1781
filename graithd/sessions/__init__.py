"""The operations on a session, one in each module."""
