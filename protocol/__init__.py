"""Holds what `gr` and `graithd` share: frames, messages, config, file locations and a few primitives."""

__version__ = "0.1.0"

# Increase this only for a change that an older peer cannot ignore. New fields and messages need no increase.
PROTOCOL_VERSION = 1
