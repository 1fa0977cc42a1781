"""Merging: the merge queue, `gr check`, `gr sync` and the conflict radar."""
