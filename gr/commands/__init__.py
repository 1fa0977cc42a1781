"""One module for each command, with its click command as `command`."""
