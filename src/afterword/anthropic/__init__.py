"""Afterword with Anthropic's SDK."""

from afterword.models.sdk_chat import AnthropicModel as ChatModel

__all__ = ["ChatModel"]
