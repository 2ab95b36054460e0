"""The program that a coding agent runs for each hook, with the event as JSON on standard input.

It runs before every prompt, so it imports little and leaves the work to a helper process. It always
exits with 0. The status 2, which argument parsers use for a mistake, would block the user's turn.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from afterword.coding import channel, dialects
from afterword.errors import AfterwordError, InvalidInputError

MODULE = "afterword.coding.hook"
_OPTIONS = ("--db", "--scope", "--budget", "--model", "--idle", "--client")
_MODES = ("on", "record", "private", "off")


def _request(arguments: list[str], given: bytes) -> dict[str, Any]:
    options = dict(zip(arguments[::2], arguments[1::2], strict=False))
    if len(arguments) % 2 or options.keys() - _OPTIONS or not options.get("--db"):
        raise InvalidInputError(
            f"The hook needs --db, and takes only {', '.join(_OPTIONS)}, each with a value."
        )
    if (mode := os.environ.get("AFTERWORD_HOOKS") or "on") not in _MODES:
        raise InvalidInputError(
            f"AFTERWORD_HOOKS must be one of {', '.join(_MODES)}, so nothing is recorded."
        )
    # The helper has another working folder.
    if "://" not in options["--db"]:
        options["--db"] = str(Path(options["--db"]).expanduser().absolute())
    try:
        event = json.loads(given)
    except ValueError as error:
        raise InvalidInputError(f"The hook's input is not JSON: {error}.") from None
    event = event if isinstance(event, dict) else {}
    if (client := dialects.client_of(event, options.get("--client"))) not in dialects.EVENTS:
        raise InvalidInputError(f"--client must be one of {', '.join(dialects.EVENTS)}.")
    event = dialects.common(event, client)
    if str(event.get("hook_event_name")) not in dialects.PATIENCE:
        raise InvalidInputError(
            f"The hook's input must be one of {', '.join(dialects.EVENTS[client])}."
        )
    # Claude Code's `cwd` follows the model from folder to folder, but this variable does not.
    fixed = os.environ.get("CLAUDE_PROJECT_DIR") if client == "claude-code" else None
    request = {"options": options, "event": event, "client": client, "mode": mode}
    request["folder"] = str(Path(fixed or event.get("cwd") or ".").absolute())
    request["homes"] = {name: os.environ.get(name) for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME")}
    return request | ({"environment": dict(os.environ)} if "--model" in options else {})


def _keep_off(event: dict[str, Any]) -> None:
    """Mark a conversation, or hooks that are on when it is resumed would read its transcript."""
    from afterword.base import projects

    mark = projects.off_mark(str(event.get("conversation_id") or event.get("session_id")))
    mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mark.touch()


def main() -> None:
    client, name, context = "claude-code", "", ""
    try:
        given = sys.stdin.buffer.read()
        if os.environ.get("AFTERWORD_HOOKS") == "off":
            _keep_off(json.loads(given))
            return
        request = _request(sys.argv[1:], given)
        client, name = request["client"], request["event"]["hook_event_name"]
        if channel.HAS_HELPER:
            reply = channel.ask(request, dialects.PATIENCE[name])
        else:
            from afterword.coding import helper

            reply = helper.answer_once(request)
        problems, context = reply["problems"], reply["context"]
    except Exception as error:  # noqa: BLE001
        problems = [str(error) if isinstance(error, AfterwordError) else repr(error)]
    problem = f"Afterword: {' '.join(problems)}"[:1_000] if problems else ""
    if problem:
        # A client shows standard error only in its debug log, so the user is told as well.
        print(problem, file=sys.stderr)
    if printed := dialects.output(client, name, context, problem):
        print(json.dumps(printed))


if __name__ == "__main__":
    main()
