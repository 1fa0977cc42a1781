"""Attaching: the keys, the terminal, the link to the daemon, and the loop that joins them."""
