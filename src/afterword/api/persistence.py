"""The one seam through which LangGraph's checkpointer and store reach their kinds of memory.

Both implement storage interfaces of another library, so they need more than the public API. No
adapter may import `kinds` or `storage`: whatever these two need of them is named here, and so
is what the migration to them needs.
"""

from afterword.kinds.checkpoints import blanking as blanking
from afterword.kinds.checkpoints import layouts as layouts
from afterword.kinds.checkpoints import owners as owners
from afterword.kinds.checkpoints import serialised as serialised
from afterword.kinds.checkpoints.cache import PartCache as PartCache
from afterword.kinds.checkpoints.owners import Caller as Caller
from afterword.kinds.facts.remembering import NewFact as NewFact
from afterword.kinds.kind import Tally as Tally
from afterword.kinds.store import batches as batches
from afterword.kinds.store.kind import ParsedStoreItem as ParsedStoreItem
from afterword.kinds.store.writing import Entry as Entry
from afterword.kinds.threads import quoting as quoting
from afterword.kinds.threads.kind import ParsedMessage as ParsedMessage
from afterword.storage.rows import CheckpointRow as CheckpointRow
from afterword.storage.rows import ItemRow as ItemRow
from afterword.storage.rows import PartRow as PartRow
from afterword.storage.rows import TranscriptRow as TranscriptRow
from afterword.storage.rows import WriteRow as WriteRow
from afterword.storage.tables.graphs import Graph as Graph
from afterword.storage.tables.items import labels_of as labels_of
from afterword.storage.tables.items import store_path as store_path
from afterword.storage.transaction import open_scope as open_scope
