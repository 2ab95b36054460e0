"""The program that Claude Code runs for each hook, with the event as JSON on standard input.

It runs before every prompt, so it imports little and leaves the work to a helper process. It always
exits with 0. The status 2, which argument parsers use for a mistake, would block the user's turn.
"""

import json
import os
import sys
from typing import Any

from afterword.coding import channel
from afterword.errors import AfterwordError, InvalidInputError

MODULE = "afterword.coding.hook"
# How many seconds the turn waits for each event. The helper finishes a late recording all the same.
PATIENCE = {
    "SessionStart": 15,
    "UserPromptSubmit": 5,
    "Stop": 10,
    "PreCompact": 10,
    "SessionEnd": 5,
}
_OPTIONS = ("--db", "--scope", "--budget", "--model", "--idle")


def _answer(arguments: list[str], given: bytes) -> tuple[str, dict[str, Any]]:
    options = dict(zip(arguments[::2], arguments[1::2], strict=False))
    if len(arguments) % 2 or options.keys() - _OPTIONS or not options.get("--db"):
        raise InvalidInputError(
            f"The hook needs --db, and takes only {', '.join(_OPTIONS)}, each with a value."
        )
    try:
        event = json.loads(given)
    except ValueError as error:
        raise InvalidInputError(f"The hook's input is not JSON: {error}.") from None
    if not isinstance(event, dict) or (name := str(event.get("hook_event_name"))) not in PATIENCE:
        raise InvalidInputError(f"The hook's input must be one of {', '.join(PATIENCE)}.")
    # The client's `cwd` follows the model from folder to folder, but this variable does not.
    folder = os.environ.get("CLAUDE_PROJECT_DIR") or event.get("cwd") or os.getcwd()  # noqa: PTH109
    request = {"options": options, "event": event, "folder": folder}
    if "--model" in options:
        request["environment"] = dict(os.environ)
    return name, channel.ask(request, PATIENCE[name])


def main() -> None:
    printed: dict[str, Any] = {}
    try:
        given = sys.stdin.buffer.read()
        if os.environ.get("AFTERWORD_HOOKS") == "off":
            return
        name, reply = _answer(sys.argv[1:], given)
        problems = reply["problems"]
        if reply["context"]:
            output = {"hookEventName": name, "additionalContext": reply["context"]}
            printed["hookSpecificOutput"] = output
    except Exception as error:  # noqa: BLE001
        problems = [str(error) if isinstance(error, AfterwordError) else repr(error)]
    if problems:
        # The client shows standard error only in its debug log, so the user is told as well.
        printed["systemMessage"] = f"Afterword: {' '.join(problems)}"[:1_000]
        print(printed["systemMessage"], file=sys.stderr)
    if printed:
        print(json.dumps(printed))


if __name__ == "__main__":
    main()
