"""The interactive front end, which runs in a terminal."""
