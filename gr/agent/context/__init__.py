"""What the model is shown besides the conversation, and how a long conversation is shortened."""
