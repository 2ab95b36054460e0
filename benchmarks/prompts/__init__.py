"""What whole prompts hold, what they should not, and what they cost."""
