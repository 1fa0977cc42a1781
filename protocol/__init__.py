"""What `gr` and `graithd` agree on: frames, messages, config and file locations."""

__version__ = "0.1.0"

# Raised only for a change that an older peer cannot ignore. New fields and messages need no new number.
PROTOCOL_VERSION = 1
