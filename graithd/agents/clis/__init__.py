"""The adapters of third-party agent CLIs, one to a module."""
