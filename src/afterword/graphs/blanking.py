"""Takes removed memories out of checkpoints, and leaves the states able to run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from afterword.graphs.layouts import RUNS
from afterword.storage import graphs, markers
from afterword.storage.columns import fingerprint
from afterword.storage.graphs import BLANK, Graph
from afterword.storage.schema import graph_parts
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Removed:
    # By thread and id, each text that a message has had.
    messages: Mapping[tuple[str, str], Collection[str]]
    # Texts to cover wherever else a state holds them.
    texts: Collection[str]


def blank(transaction: Transaction, removed: Removed) -> None:
    for graph in graphs.of_scope(transaction, lock=True):
        _blank_in(graph, removed)
    # Which memories a search returned is not kept, so all of their results go.
    graphs.blank_recalled(transaction.connection, transaction.key.labels)


def blank_forgotten(graph: Graph) -> None:
    """For a thread that was imported after some of its messages were forgotten."""
    ids = {row.message_id for row in graph.rows(graph_parts) if row.message_id}
    gone = forgotten(graph, ids)
    _blank_in(graph, Removed({(graph.name, id): () for id in gone}, ()))


def forgotten(graph: Graph, ids: Collection[str]) -> set[str]:
    marked = {markers.marker(id, graph.name): id for id in ids}
    return {marked[one] for one in markers.present(graph.transaction, marked)}


def _blank_in(graph: Graph, removed: Removed) -> None:
    here = {id: texts for (name, id), texts in removed.messages.items() if name == graph.name}
    # A copy of the thread has another name, and the same ids with the same texts.
    copies = {
        (id, fingerprint(text)) for (_, id), texts in removed.messages.items() for text in texts
    }
    rows = [row for row in graph.rows(graph_parts) if row.data is not None]
    ids = here.keys() | {row.message_id for row in rows if (row.message_id, row.said) in copies}
    # A run's input is stored before it is given an id, or redacted.
    said = {row.said for row in rows if row.message_id in ids}
    said |= {fingerprint(text) for texts in here.values() for text in texts}
    needles = [text.encode(errors="surrogatepass") for text in removed.texts]
    for row in rows:
        is_input = row.stub and row.message_id is None and row.said in said
        if row.message_id in ids or is_input or (ids and row.repeats == "summary"):
            graph.change(graph_parts, BLANK, number=row.number)
        elif row.stub is None and row.type != RUNS:
            data = row.data
            for needle in needles:
                # Of the same length, so that the serialised value around it stays valid.
                data = data.replace(needle, b"[forgotten]".ljust(len(needle)))
            if data != row.data:
                graph.change(graph_parts, {"data": data, "digest": None}, number=row.number)
