"""Whether a chat model answers rightly from what Afterword sends it."""
