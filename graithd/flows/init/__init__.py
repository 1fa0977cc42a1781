"""`gr init`: a first `.graith.toml` and `.worktreeinclude`, worked out from a repository's files."""
