"""The code with which commands and screens talk to a daemon, on this machine or another."""
