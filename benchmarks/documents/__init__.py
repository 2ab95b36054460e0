"""Imported documents in a prompt."""
