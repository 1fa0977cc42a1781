"""Saves the files before each prompt, so that `/rewind` can bring them back."""

from gr.agent.extensions.checkpoints.extension import Checkpoints

__all__ = ["Checkpoints"]
