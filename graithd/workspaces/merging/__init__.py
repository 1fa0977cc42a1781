"""The git steps of a merge: combining commits, running hooks, moving the base and pushing it."""
