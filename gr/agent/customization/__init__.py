"""Loads the skills, commands, named agents, output styles and plugins that people keep in folders."""
