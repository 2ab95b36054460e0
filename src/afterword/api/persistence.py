"""The one seam through which LangGraph's checkpointer and store reach their kinds of memory.

Both implement storage interfaces of another library, so they need more than the public API. No
adapter may import `kinds` or `storage`: whatever these two need of them is named here, and so
is what the migration to them needs.
"""

from afterword.kinds.checkpoints import layouts, owners, serialised
from afterword.kinds.checkpoints.blanking import forgotten as forgotten_messages
from afterword.kinds.checkpoints.cache import PartCache
from afterword.kinds.checkpoints.layouts import Parts
from afterword.kinds.checkpoints.owners import Caller
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.kind import Tally
from afterword.kinds.store import batches as store_batches
from afterword.kinds.store.batches import Search
from afterword.kinds.store.kind import ParsedStoreItem
from afterword.kinds.store.writing import Entry
from afterword.kinds.threads import quoting
from afterword.kinds.threads.kind import ParsedMessage
from afterword.storage.rows import CheckpointRow, ItemRow, PartRow, TranscriptRow, WriteRow
from afterword.storage.tables.graphs import Graph
from afterword.storage.tables.items import labels_of, store_path
from afterword.storage.transaction import open_scope

__all__ = [
    "Caller",
    "CheckpointRow",
    "Entry",
    "Graph",
    "ItemRow",
    "NewFact",
    "ParsedMessage",
    "ParsedStoreItem",
    "PartCache",
    "PartRow",
    "Parts",
    "Search",
    "Tally",
    "TranscriptRow",
    "WriteRow",
    "forgotten_messages",
    "labels_of",
    "layouts",
    "open_scope",
    "owners",
    "quoting",
    "serialised",
    "store_batches",
    "store_path",
]
