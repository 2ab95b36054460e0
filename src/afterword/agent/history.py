"""Assembles a prompt from a framework's history, given as dicts that a thread could hold."""

from collections.abc import Sequence
from functools import partial

from afterword.agent.prompt import Conversation, PromptSettings, assemble
from afterword.agent.recording import UNRECORDED
from afterword.base import message_formats
from afterword.core import ScopeHandle
from afterword.kinds.threads import quoting
from afterword.operations.context import parsing
from afterword.operations.context.reading import Ends, Enough
from afterword.operations.context.turns import Fields
from afterword.prompt.conversation import Prompt

_FIRST_PAGE = 32


def distinct(serials: Sequence[int]) -> list[int]:
    """Give each message that is not recorded a negative serial, since turns go by their serial."""
    return [-1 - at if serial == UNRECORDED else serial for at, serial in enumerate(serials)]


def build(
    scope: ScopeHandle,
    thread: str,
    system: str,
    messages: Sequence[tuple[int, Fields]],
    settings: PromptSettings,
) -> Prompt:
    """Choose what to send. Each message comes with its serial, and no two have the same."""
    places = reversed(range(len(messages)))
    asking = next((at for at in places if message_formats.view(messages[at][1]).voice == "user"), 0)
    conversation = Conversation(thread, system=[system], read=partial(_read, messages, asking))
    return assemble(scope, conversation, settings)


def _read(messages: Sequence[tuple[int, Fields]], asking: int, enough: Enough) -> Ends:
    """Read ever more of the history's end. `asking` is the place of the user's last message."""
    size = _FIRST_PAGE
    while True:
        start = max(asking - size, 0)
        # The history may have been loaded before the log blanked these results.
        earlier = [(serial, _as_logged(fields)) for serial, fields in messages[start:asking]]
        found = parsing.turns([*earlier, *messages[asking:]])
        if not start:
            return Ends("", found, whole=True)
        found = found[next((at for at, one in enumerate(found) if one.role == "user"), 0) :]
        if enough(found):
            return Ends("", found, whole=False)
        size *= 3


def _as_logged(fields: Fields) -> Fields:
    return quoting.blanked(fields) if quoting.quotes(message_formats.view(fields)) else fields
