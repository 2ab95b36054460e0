"""Semantic memory: facts."""
