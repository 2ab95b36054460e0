"""`Memory`, which opens a database and hands out its scopes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from afterword.api.scope import Scope
from afterword.base import masking, paths, validation
from afterword.base.language import tokens
from afterword.base.observing import observed
from afterword.base.paths import Labels
from afterword.core import Core, Progress, ScopeHandle
from afterword.errors import InvalidInputError, StorageError, warn
from afterword.jobs.queue import Schedule
from afterword.jobs.worker import Handler, Worker
from afterword.kinds.instructions import feedback, rules
from afterword.kinds.threads import summarising
from afterword.models.chat import ChatModel
from afterword.models.embeddings import EncoderChoice
from afterword.operations import rebuilding
from afterword.operations.doctor import examine
from afterword.operations.learning import learner
from afterword.operations.removal import pending, recovery
from afterword.operations.runs import proposals
from afterword.recall.encoding import Encoding
from afterword.records import Problem
from afterword.storage.copying import copy
from afterword.storage.opening import open_database
from afterword.storage.tables import scopes

_QUIET_SECONDS = 30
_MUST_BE_A_SCOPE = "must be a scope, or a tuple of labels."


@observed("memory", quiet="scopes", skip="scope close")
class Memory:
    """A database of memories, safe to share between threads and to open in many processes.

    Creating one opens the database, and sets it up if it is new. Use it in a `with` block, or call
    `close`.

    Args:
        database: The path of a SQLite file, a `postgresql://` URL, or `":memory:"` for a temporary
            file that `close` deletes.
        encoder: An ONNX model's name on Hugging Face, a folder that holds one, or an `Encoder`
            such as a LangChain `Embeddings`. By default it is the one that the database was
            indexed with. With False, recall works by words alone.
        model: A name such as "openai:gpt-5.5", a `ChatModel` or a LangChain chat model. It learns
            facts from threads, writes their summaries and turns feedback into rules.
        summary_model: A model that writes the summaries in place of `model`. With False, none are
            written.
        instructions: The default text of each named part of a system prompt.
        learn_after: How many seconds a thread must be quiet before facts are learned from it. With
            None, they are learned only by `Thread.learn`.
        learn_within: The most seconds until a message is learned from, however busy its thread is.
        worker: Whether a thread of this process runs background jobs. With False, they are left to
            `work` or to other processes.
        count_tokens: A function from text to its number of tokens. It replaces the offline estimate
            that budgets are measured with.
        defer_scrub: On SQLite, let removals return without rewriting the file. What they remove can
            no longer be read, but traces may stay in the file's bytes until `scrub` is called.
        mask_secrets: Store `[secret]` in place of the API keys, tokens and passwords in messages,
            facts, episodes and instructions. It needs the `secrets` extra.

    Raises:
        StorageError: The database cannot be opened, is another program's or has a newer format.
        EncoderMismatchError: The stored vectors come from another encoder.
        MissingExtraError: PostgreSQL, a model or masking is asked for without its extra.
    """

    def __init__(
        self,
        database: str | os.PathLike[str],
        *,
        encoder: EncoderChoice | Literal[False] | None = None,
        model: Any = None,
        summary_model: Any = None,
        instructions: Mapping[str, str] | None = None,
        learn_after: float | None = _QUIET_SECONDS,
        learn_within: float = 600,
        worker: bool = True,
        count_tokens: Callable[[str], int] | None = None,
        defer_scrub: bool = False,
        mask_secrets: bool = False,
    ) -> None:
        if count_tokens is not None and not callable(count_tokens):
            raise InvalidInputError("`count_tokens` must be a function from text to a number.")
        if mask_secrets:
            masking.require()
        chat_model = None if model is None else ChatModel(model)
        summariser = (
            chat_model if summary_model is None else summary_model and ChatModel(summary_model)
        )
        schedule = Schedule(
            validation.seconds(
                _QUIET_SECONDS if learn_after is None else learn_after, "`learn_after`"
            ),
            validation.seconds(learn_within, "`learn_within`"),
        )
        defaults = _default_instructions(instructions)
        opened = open_database(database)
        handlers: dict[str, Handler] = {}
        self._worker = Worker(opened, handlers, lambda: _upkeep(core))
        try:
            self._core = core = Core(
                database=opened,
                encoding=Encoding(opened, encoder),
                count_tokens=tokens.remembering(count_tokens or tokens.count_tokens),
                model=chat_model,
                summary_model=summariser or None,
                schedule=schedule,
                learns_in_background=chat_model is not None and learn_after is not None,
                instructions=defaults,
                wake=self._worker.start if worker else lambda: None,
                defers_scrub=bool(defer_scrub),
                masks_secrets=bool(mask_secrets),
            )
            _finish_removals(core)
            if core.encoding.may_be_outdated:
                rebuilding.queue_outdated(core)
        except BaseException:
            opened.close()
            raise
        handlers[feedback.JOB] = partial(feedback.run_job, core)
        if chat_model:
            handlers[feedback.MODEL_JOB] = handlers[feedback.JOB]
            handlers[proposals.JOB] = partial(proposals.run_job, core)
            handlers[learner.JOB] = partial(learner.run_job, core)
        if summariser:
            handlers[summarising.JOB] = partial(summarising.run_job, core, summariser)
        if chat_model or summariser:
            core.wake()

    def __repr__(self) -> str:
        return f"<Memory {self._core.database.name!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the background worker and close the database.

        Jobs that are not done stay in the database, for the next worker.
        """
        self._worker.stop()
        self._core.encoding.afterwards.close()
        self._core.database.close()

    def scope(
        self,
        *labels: str,
        timezone: str | ZoneInfo | None = None,
        also: Iterable[Scope | Sequence[str]] = (),
    ) -> Scope:
        """Get the memories of one user, team or agent. The scope need not exist yet.

        Args:
            *labels: The scope's path, such as `"acme", "al"`. With none it is the root, whose facts
                every scope inherits.
            timezone: A zone such as `"Europe/Berlin"`. It is stored, and descendants inherit it.
            also: Further scopes whose facts, episodes and instructions this one reads, each as a
                scope or a tuple of labels.

        Raises:
            InvalidInputError: A label is empty or not text, or the time zone is unknown.
        """
        checked = paths.check_labels(labels)
        scope = Scope(ScopeHandle(self._core, checked, other_scopes(also)))
        if timezone is not None:
            zone = validation.timezone(timezone).key
            with self._core.database.reading(checked) as transaction:
                changed = transaction.state.timezone != zone
            if changed:
                with self._core.database.writing(checked) as transaction:
                    transaction.state.timezone = zone
        return scope

    def scopes(
        self, *labels: str, after: Scope | Sequence[str] | None = None, limit: int | None = None
    ) -> list[Scope]:
        """List the scopes that were written to: all of them, or one page.

        Args:
            *labels: The path of a scope. Only that scope and its descendants are listed.
            after: The last scope of the page before, or its labels. It may have been erased since.
            limit: The most scopes to return.

        Returns:
            The scopes, parents first. Pages are in the order of `Scope.path`.
        """
        top = paths.check_labels(labels)
        most = None if limit is None else validation.count(limit, "`limit`")
        last = None if after is None else _labels(after, f"`after` {_MUST_BE_A_SCOPE}")
        with self._core.database.transaction(write=False) as connection:
            if (last, most) == (None, None):
                found = scopes.subtree(connection, top)
            else:
                found = scopes.page(connection, top, last, most)
        return [Scope(ScopeHandle(self._core, inner)) for inner in found]

    def work(self, *, scope: Scope | None = None, limit: int | None = None) -> int:
        """Try every pending background job once, whether it is due or not.

        A job that fails gives an `AfterwordWarning`, and stays in `Scope.jobs`.

        Args:
            scope: Run only the jobs of this scope and its descendants.
            limit: Stop once this many jobs are done.

        Returns:
            How many jobs were done.
        """
        most = None if limit is None else validation.count(limit, "`limit`")
        recovery.finish(self._core)
        only = () if scope is None else _labels(scope, f"`scope` {_MUST_BE_A_SCOPE}")
        return self._worker.drain(only, most)

    def copy_to(self, database: str | os.PathLike[str], *, progress: Progress | None = None) -> int:
        """Copy everything, vectors included, to another database, all or nothing.

        Args:
            database: The target, as a SQLite path or a PostgreSQL URL.
            progress: Called with the name of a stage, how much of it is done and its total.

        Returns:
            The number of rows copied.

        Raises:
            InvalidInputError: The target already holds one of the same scopes.
            EncoderMismatchError: The target's vectors come from another encoder.
        """
        recovery.finish(self._core, only_abandoned=False)
        with closing(open_database(database)) as target:
            return copy(self._core.database, target, progress)

    def backup(self, file: str | os.PathLike[str]) -> None:
        """Write a consistent copy of a SQLite database, even while it is in use.

        Args:
            file: The path of the new file.

        Raises:
            InvalidInputError: The file exists already, or the database is PostgreSQL.
            StorageError: The file cannot be written.
        """
        self._core.database.backup(Path(file).expanduser().absolute())

    def scrub(self) -> int:
        """Rewrite a SQLite file, so that its bytes hold no trace of what was removed.

        A removal does that itself, unless `defer_scrub` is set or the rewrite fails. One rewrite
        covers all such removals, and there is none if none is waiting.

        Returns:
            The number of removals that were waiting. On PostgreSQL it is 0.

        Raises:
            StorageError: There is no room for the rewrite, or a long read is in its way.
        """
        recovery.finish(self._core)
        return pending.scrub(self._core)

    def doctor(self, *, repair: bool = True, progress: Progress | None = None) -> list[Problem]:
        """Check the stored memories, and rebuild any index that does not match them.

        Recall finds the memories of a rebuilt index by their words at once, and by meaning after
        `reindex(pending=True)` has encoded them.

        Args:
            repair: With False, problems are only reported.
            progress: Called with the name of a stage, how much of it is done and its total.

        Returns:
            The problems found, each marked as repaired or not. A sound database has none.
        """
        return examine(self._core, repair=repair, progress=progress)

    def reindex(
        self,
        encoder: EncoderChoice | None = None,
        *,
        pending: bool = False,
        progress: Progress | None = None,
    ) -> int:
        """Rebuild the search indexes from the stored text.

        An interrupted reindex loses nothing, and can be run again.

        Args:
            encoder: The encoder to use from now on. By default it stays the same.
            pending: Only finish what an upgrade left to rebuild, and encode the passages that
                still wait for the encoder.
            progress: Called with the name of a stage, how much of it is done and its total.

        Returns:
            The number of passages encoded.

        Raises:
            InvalidInputError: Both `encoder` and `pending` are given.
            EncoderError: The encoder cannot be loaded, or fails.
        """
        if pending and encoder is not None:
            raise InvalidInputError("Another encoder needs a whole reindex, not only the pending.")
        core = self._core
        if pending:
            core.encoding.require()
        else:
            core.encoding.adopt(encoder)
        every = [scope.labels for scope in self.scopes()]
        if not pending:
            rebuilding.reindex(core, every, progress)
        return rebuilding.finish(core, progress) + rebuilding.encode(core, every, progress)


def _finish_removals(core: Core) -> None:
    try:
        recovery.finish(core)
    except StorageError as error:
        warn(f"A removal was interrupted, and cannot be finished from here. {error}")


def _upkeep(core: Core) -> Iterator[object]:
    """Do what the worker does besides jobs, a batch for each `next`."""
    recovery.finish(core)
    yield from rebuilding.all_batches(core)


def _default_instructions(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for text in given.values()):
        raise InvalidInputError("`instructions` must map the names of parts to their text.")
    return {
        validation.name(name, "The name of instructions"): validation.within_limit(
            text, rules.MAX_CHARACTERS, f"The part {name!r}"
        )
        for name, text in given.items()
    }


def other_scopes(also: object) -> tuple[Labels, ...]:
    advice = (
        "`also` must be a list of scopes or of tuples of labels, such as [('agents', 'triage')]."
    )
    if isinstance(also, str) or not isinstance(also, Iterable):
        raise InvalidInputError(advice)
    return tuple(_labels(other, advice) for other in also)


def _labels(scope: object, advice: str) -> Labels:
    """Return the labels of a scope of either API, or check those that are given in its place."""
    labels = getattr(scope, "labels", scope)
    if not isinstance(labels, tuple | list):
        raise InvalidInputError(advice)
    return paths.check_labels(labels)
