"""From a session's work to its base: the check, the merge queue, and bringing the base into a session."""
