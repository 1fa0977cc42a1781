"""The full-screen parts of `gr`, on Textual."""
