"""Work that spans sessions, and runs for as long as the daemon does."""
