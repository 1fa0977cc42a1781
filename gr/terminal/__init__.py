"""The terminal that `gr` runs in: its modes and size, and the keys that it sends."""
