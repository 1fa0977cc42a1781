"""Saves a checkpoint of the project's files before each prompt, so that `/rewind` can restore them."""
