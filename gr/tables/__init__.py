"""Formats sessions and merge results as rows of text."""
