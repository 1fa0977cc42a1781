"""The config file: its schema, its defaults, loading it and showing it."""
