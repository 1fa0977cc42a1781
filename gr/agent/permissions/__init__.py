"""Decides which tool calls run, which are refused, and which need the person's approval."""
