"""Makes worktrees and clones, and keeps them connected to the user's repository."""
