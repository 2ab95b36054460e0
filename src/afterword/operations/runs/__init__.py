"""What an agent's tool calls came to, and what later runs can learn from that."""
