"""The reader, on model-labelled chats that were set aside before it was fitted."""
