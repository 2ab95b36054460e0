"""Works out which scopes a request searches, and what it may find in each."""

from datetime import tzinfo

from afterword.base import validation
from afterword.recall.request import Request
from afterword.storage.addresses import KIND_CODES, address_range
from afterword.storage.columns import microseconds
from afterword.storage.finder import Selection
from afterword.storage.tables import scopes, threads, withheld
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

Sources = list[tuple[Transaction, Selection]]


def sources_of(transaction: Transaction, request: Request) -> Sources:
    """Each scope in which the request may find something, nearest first."""
    times = _time_bounds(request, transaction.zone)
    return [
        (source, selection)
        for source in transaction.visible()
        if (selection := _selection(source, request, times, source.key == transaction.key))
    ]


def messages_within(transaction: Transaction, sources: Sources, request: Request) -> Within | None:
    """The messages that the request may find, if it may find any."""
    for _, selection in sources:
        if KIND_CODES["message"] in selection.kinds:
            return Within(
                since=validation.optional_moment(request.since, "`since`", transaction.zone),
                until=validation.optional_moment(request.until, "`until`", transaction.zone),
                threads=selection.threads,
                serials=selection.serials,
                skip=request.skip,
                open_threads=selection.threads or (request.asking_thread,),
            )
    return None


def _time_bounds(request: Request, zone: tzinfo) -> tuple[int | None, int | None]:
    since = validation.optional_moment(request.since, "`since`", zone)
    until = validation.optional_moment(request.until, "`until`", zone)
    return (microseconds(since) if since else None), (microseconds(until) if until else None)


def _selection(
    source: Transaction, request: Request, times: tuple[int | None, int | None], is_own: bool
) -> Selection | None:
    """What the request may find in one scope, if anything. Messages are never inherited."""
    state = source.state
    present = {"message": is_own and state.last_thread, "fact": state.last_serial}
    kinds = [kind for kind in request.kinds if present[kind]]
    numbers = serials = None
    if request.threads is not None:
        kinds = [kind for kind in kinds if kind == "message"]
        numbers = tuple(
            one.number for name in request.threads if (one := threads.find(source, name))
        )
    if request.metadata is not None:
        serials = tuple(
            serial
            for kind in kinds
            for serial in scopes.serials_matching(source, kind, request.metadata)
        )
    if not (kinds and request.limit and state.passages) or () in (numbers, serials):
        return None
    # A search that names a thread is asking for that one, and brings nothing up in another.
    hidden = (
        withheld.stretches(source, but_for=numbers or [request.asking_thread]) if is_own else ()
    )
    skip = tuple(address_range(*stretch) for stretch in (*request.skip, *hidden))
    return Selection(tuple(KIND_CODES[kind] for kind in kinds), numbers, serials, *times, skip=skip)
