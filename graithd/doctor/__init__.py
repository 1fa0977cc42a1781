"""`gr doctor`: checks that need no daemon, and the repairs that can lose nothing."""
