"""The full-screen parts of `gr`, built on Textual: the picker, dashboard, dialogs, diff and scroll mode."""
