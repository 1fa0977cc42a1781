"""Proposes a first `.graith.toml` and `.worktreeinclude` for `gr init`, from a repository's files."""
