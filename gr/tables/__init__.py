"""Formats sessions and merge results as tables and lines of text."""
