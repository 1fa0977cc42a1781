"""Other machines, reached through the system's ssh. None of this is imported unless one is used."""
