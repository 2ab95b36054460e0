"""Decides what a model is sent, in four steps. Each has a module of its name.

1. `understand` says what kind of message there is to answer.
2. `gather` finds candidates in each source of memories.
3. `pack` chooses among them, by the row of `limits` for that kind.
4. `render` lays the chosen `lines` out as text.

`conversation` takes these steps for a thread, and fits its history around the result. `briefing`
takes them where there is no history to send: for the profile and for a coding agent.
"""
