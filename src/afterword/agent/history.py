"""Assembles a prompt from a framework's history, given as dicts that a thread could hold."""

from collections.abc import Callable, Sequence
from functools import partial

from afterword.agent.prompt import Conversation, PromptSettings, assemble
from afterword.agent.recording import UNRECORDED
from afterword.base import message_formats
from afterword.core import ScopeHandle
from afterword.kinds.threads import quoting
from afterword.kinds.threads.quoting import BLANK, Json, blanked
from afterword.operations.context import parsing
from afterword.operations.context.reading import Ends, Enough
from afterword.operations.context.turns import Fields
from afterword.prompt.conversation import Prompt
from afterword.storage.addresses import Stretch, is_within

__all__ = ["BLANK", "Stretch", "blanked", "build", "distinct", "is_within", "rendered"]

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
    read = partial(_read, partial(_rendered, scope, thread), messages)
    return assemble(scope, Conversation(thread, system=[system], read=read), settings)


def _read(
    render: Callable[[Fields], Fields],
    given: Sequence[tuple[int, Fields]],
    enough: Enough,
    skip: Sequence[Stretch],
) -> Ends:
    """Read ever more of the history's end."""
    messages = [one for one in given if not is_within(one[0], skip)] if skip else given
    places = reversed(range(len(messages)))
    asking = next((at for at in places if message_formats.view(messages[at][1]).voice == "user"), 0)
    current, size = [(serial, render(one)) for serial, one in messages[asking:]], _FIRST_PAGE
    while True:
        start = max(asking - size, 0)
        earlier = [(serial, _as_logged(fields)) for serial, fields in messages[start:asking]]
        found = parsing.turns([*earlier, *current])
        if not start:
            return Ends("", found, whole=True)
        found = found[next((at for at, one in enumerate(found) if one.role == "user"), 0) :]
        if enough(found):
            return Ends("", found, whole=False)
        size *= 3


def _as_logged(fields: Fields) -> Fields:
    return blanked(fields) if quoting.quotes(fields) else fields


def _rendered(scope: ScopeHandle, thread: str, fields: Fields) -> Fields:
    return rendered(scope, thread, fields) if quoting.quotes(fields) else fields


def rendered(scope: ScopeHandle, thread: str, result: Json) -> Json:
    """Bring a memory tool's result up to date, since no removal reaches a framework's copy."""
    with scope.reading() as transaction:
        return quoting.Sources(transaction, thread).rendered(result)
