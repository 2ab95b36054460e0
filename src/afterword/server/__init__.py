"""MCP, the JSON API and the inspector. Their tools and routes are public; these modules are not."""
