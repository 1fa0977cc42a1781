"""Runs git, and reads a repository's branches, remotes, config, submodules and LFS objects."""
