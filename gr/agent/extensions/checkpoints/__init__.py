"""Saves the files before each prompt, so that `/rewind` can restore them."""
