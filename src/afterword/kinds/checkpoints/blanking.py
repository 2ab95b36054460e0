"""Takes removed memories out of checkpoints, and leaves the states able to run."""

import json
from collections import defaultdict
from collections.abc import Collection

from afterword.base.covering import Words, distinctive
from afterword.base.serialization import fingerprint
from afterword.kinds.checkpoints import layouts, serialised
from afterword.kinds.kind import Removal
from afterword.storage.rows import CheckpointRow, PartRow, WriteRow
from afterword.storage.tables import graphs, markers
from afterword.storage.tables.graphs import Graph
from afterword.storage.transaction import Transaction

_SHORTEST_IN_OWN_THREAD = 6


def blank(transaction: Transaction, removal: Removal) -> tuple[list[str], list[str]]:
    """Blank the scope's states. Returns the threads that changed, and those that quote the words.

    Unless the removal covers words everywhere, only the messages' own threads and their copies are
    read.
    """
    # By the name of a thread with a state: the ids to blank there, and the threads they are from.
    ids, origins = defaultdict(set), defaultdict(set)
    said_in = defaultdict(set)
    copies = defaultdict(set)
    for (name, id), texts in removal.message_texts.items():
        ids[name].add(id)
        origins[name].add(name)
        for said in map(fingerprint, texts):
            said_in[name].add(said)
            copies[id, said].add(name)
    # A copy of a thread has another name, and the same ids with the same texts.
    for name, id, said in graphs.holding(transaction, {said for _, said in copies}):
        if sources := copies.get((id, said)):
            ids[name].add(id)
            origins[name] |= sources
    to_cover = removal.words_to_cover()
    everywhere, changed, quoting = Words(to_cover), [], []
    for graph in graphs.of_scope(transaction, lock=True, names=None if everywhere else ids):
        nearby = [t for one in origins[graph.name] for t in removal.thread_texts.get(one, ())]
        own = distinctive(nearby, _SHORTEST_IN_OWN_THREAD)
        words = Words([*own, *to_cover]) if own else everywhere
        has_changed, messages = _blank_in(graph, ids[graph.name], said_in[graph.name], words)
        if has_changed:
            changed.append(graph.name)
        if everywhere and any(_holds(row, everywhere) for row in messages):
            quoting.append(graph.name)
    return changed, quoting


def _holds(row: PartRow, words: Words) -> bool:
    return serialised.covered(row.type, row.data or b"", words) != row.data


def blank_forgotten(graph: Graph) -> None:
    """Blank the messages of an imported thread that the scope had already forgotten."""
    rows = graph.rows(PartRow)
    # Only formats 1 and 2 have this mark, on results of the memory tools that hold their words.
    graph.blank_parts([row.number for row in rows if row.repeats == "recall"])
    ids = {row.message_id for row in rows if row.message_id}
    _blank_in(graph, forgotten(graph, ids), set(), Words(()))


def forgotten(graph: Graph, ids: Collection[str]) -> set[str]:
    marked = {markers.marker(id, graph.name): id for id in ids}
    return {marked[one] for one in markers.present(graph.transaction, marked)}


def _blank_in(
    graph: Graph, ids: set[str], said: set[int], words: Words
) -> tuple[bool, list[PartRow]]:
    """Blank messages by id and inputs by the hash of their text, and cover words in other values.

    Returns whether anything changed, and the messages that stay.
    """
    rows = [row for row in graph.rows(PartRow) if row.data is not None]
    # A run's input is stored before it is given an id, or redacted.
    inputs = said | {row.said for row in rows if row.message_id in ids}
    blanked, staying, has_changed = [], [], False
    for row in rows:
        is_input = row.stub and row.message_id is None and row.said in inputs
        if row.message_id in ids or is_input or (ids and row.repeats == "summary"):
            blanked.append(row.number)
        elif row.stub:
            staying.append(row)
        elif words and row.data and row.type != layouts.RUNS:
            data = serialised.covered(row.type, row.data, words)
            if data != row.data:
                graph.change(PartRow, {"data": data, "digest": None}, number=row.number)
                has_changed = True
    graph.blank_parts(blanked)
    has_changed |= bool(words) and _cover_the_rest(graph, words)
    return has_changed or bool(blanked), staying


def _cover_the_rest(graph: Graph, words: Words) -> bool:
    """Cover checkpoints' metadata, and the keys of dicts that were split around their messages."""
    has_changed = False
    for row in graph.rows(CheckpointRow):
        data = serialised.covered_metadata(row.type, row.data, words)
        layout = _covered_layout(row.layout, words, of_channels=True)
        if (data, layout) != (row.data, row.layout):
            values = {"data": data, "layout": layout}
            graph.change(CheckpointRow, values, space=row.space, id=row.id)
            has_changed = True
    for write in graph.rows(WriteRow):
        if (layout := _covered_layout(write.layout, words)) != write.layout:
            key = {name: getattr(write, name) for name in ("space", "id", "task", "position")}
            graph.change(WriteRow, {"layout": layout}, **key)
            has_changed = True
    return has_changed


def _covered_layout(stored: str, words: Words, *, of_channels: bool = False) -> str:
    # JSON escapes some characters, so only a layout with no escape can be ruled out unread.
    if "\\" not in stored and not words.are_in(stored):
        return stored
    before = json.loads(stored)
    if of_channels:
        after = {"dict": {name: words.cover_json(one) for name, one in before["dict"].items()}}
    else:
        after = words.cover_json(before)
    return stored if after == before else layouts.dumped(after)
