"""The hook events of Claude Code, Codex and Cursor, under one set of names.

The hook's own process imports this before every prompt, so it imports nothing.
"""

from typing import Any

# How many seconds the turn waits for each event. The helper finishes a late recording all the same.
PATIENCE = {
    "SessionStart": 15,
    "UserPromptSubmit": 5,
    "PostToolUse": 5,
    "PostToolUseFailure": 5,
    "AfterResponse": 5,
    "Stop": 10,
    "PreCompact": 10,
    "SessionEnd": 5,
}
# Claude Code's transcript is read when a turn ends. The others report each part as an event.
EVENTS = {
    "claude-code": {
        one: one for one in ("SessionStart", "UserPromptSubmit", "Stop", "PreCompact", "SessionEnd")
    },
    "codex": {
        one: one
        for one in ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "PreCompact")
    },
    "cursor": {
        "sessionStart": "SessionStart",
        "beforeSubmitPrompt": "UserPromptSubmit",
        "postToolUse": "PostToolUse",
        "postToolUseFailure": "PostToolUseFailure",
        "afterAgentResponse": "AfterResponse",
        "stop": "Stop",
        "preCompact": "PreCompact",
        "sessionEnd": "SessionEnd",
    },
}


def client_of(event: dict[str, Any], named: str | None) -> str:
    """Name the client. Cursor also runs the hooks that were set up for Claude Code."""
    is_cursors = "cursor_version" in event or str(event.get("hook_event_name")) in EVENTS["cursor"]
    return "cursor" if is_cursors else named or "claude-code"


def common(event: dict[str, Any], client: str) -> dict[str, Any]:
    """Return an event with the names that Claude Code gives it and its fields."""
    if client != "cursor":
        return event
    name, roots = str(event.get("hook_event_name")), event.get("workspace_roots")
    return {
        **event,
        "hook_event_name": EVENTS[client].get(name, name),
        "session_id": event.get("conversation_id") or event.get("session_id"),
        "turn_id": event.get("generation_id"),
        "cwd": roots[0] if isinstance(roots, list) and roots else event.get("cwd"),
        "tool_response": event.get("tool_output", event.get("error_message")),
        "last_assistant_message": event.get("text"),
    }


def output(client: str, name: str, context: str, problem: str) -> dict[str, Any]:
    """Return what a client is to read on standard output."""
    if client == "cursor":
        # It shows a hook's message only if the prompt is blocked, so problems go to its log.
        goes_on = {"continue": True} if name == "UserPromptSubmit" else {}
        return goes_on | ({"additional_context": context} if context else {})
    given = {"hookSpecificOutput": {"hookEventName": name, "additionalContext": context}}
    return (given if context else {}) | ({"systemMessage": problem} if problem else {})
