"""The full-screen parts of `gr`, built on Textual: the picker, the dashboard and the overlays."""
