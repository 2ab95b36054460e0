"""Afterword with OpenAI's SDK. `afterword.openai.agents` is for the Agents SDK."""

from afterword.models.sdk_chat import OpenAIModel as ChatModel

__all__ = ["ChatModel"]
