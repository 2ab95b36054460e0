"""The encoder and chat models."""
