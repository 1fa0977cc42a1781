"""Reaches other machines through the system's ssh. This package is imported only when a host is used."""
