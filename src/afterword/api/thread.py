"""A conversation."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_args

from afterword.base import paths, validation
from afterword.base.observing import observed
from afterword.base.validation import When
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError, RemovedError
from afterword.kinds.threads import log
from afterword.operations import appending, withholding
from afterword.operations.context import formats
from afterword.operations.context.formats import Format
from afterword.operations.learning import learner
from afterword.operations.reading import read_ahead, read_waiting
from afterword.operations.removal import forgetting, pruning, replies
from afterword.operations.runs import learning as runs
from afterword.prompt import late_replies, limits
from afterword.prompt.conversation import Builder
from afterword.prompt.options import UNLIMITED, Options, Strategy, names
from afterword.records import Episode, FactVersion, Forgotten, Hit, Message
from afterword.storage import addresses, fence
from afterword.storage.tables import threads, withheld
from afterword.storage.transaction import Transaction

Named = str | Message | Hit | Iterable[str | Message | Hit]


@observed("thread", quiet="messages message", skip="context")
class Thread:
    """A conversation in a scope, from `Scope.thread`. It exists once it has a message."""

    def __init__(self, scope: ScopeHandle, name: str, *, private: bool = False) -> None:
        self._name = validation.name(name, "A thread's name")
        keep_private = partial(withholding.make_private, scope.core, self._name)
        self._scope = replace(scope, prepare=keep_private) if private else scope
        # What the latest context read, until the reply to it is added.
        self._fence: fence.Fence | None = None

    def __repr__(self) -> str:
        return f"<Thread {self._name!r} in {paths.describe(self._scope.labels)}>"

    @property
    def name(self) -> str:
        """The thread's name, which is unique in its scope."""
        return self._name

    def add(self, messages: Any) -> list[Message]:
        """Append one message or several, all or none.

        Adding a message again with the same id and content changes nothing, so a retry is safe.
        The same id with other content revises that message in its place.

        Args:
            messages: A message or a list of them. Each is a dict or an SDK's object in the shape
                of OpenAI, Anthropic, Gemini or Ollama, an item of OpenAI's Responses API, a
                LangChain message, a `(role, text)` pair, or a string from the user.
                You can also pass an SDK's whole response, or a stream's final result.
                A dict may also have `id`, `name`, `at` and `metadata`.

        Returns:
            The messages as they are stored, without any whose id was forgotten.

        Raises:
            InvalidInputError: A message cannot be read or is too large, or the thread is full.
            RemovedError: The message is a model's reply, and something in the context that it
                answers has been removed since that was built.
        """
        if not (entries := list(map(self._scope.core.storable, log.entries(messages)))):
            return []
        is_reply = entries[0].message.view.voice in ("assistant", "tool")
        answered, self._fence = self._fence if is_reply else None, None
        wait_for_reader = read_ahead(self._scope, self._name, entries[0].message)
        with (
            answered.applied() if answered else nullcontext(),
            self._scope.writing_text(log.searched_texts(entries)) as transaction,
        ):
            if is_reply:
                replies.refuse_reply(transaction, self._name)
            is_hidden = is_reply and late_replies.may_repeat(
                self._scope, transaction, self._name, entries[0].message.view.voice == "assistant"
            )
            done = log.append(transaction, self._name, entries)
            if is_hidden:
                replies.withhold(self._scope.core, transaction, replies.leading(done.rows))
            appending.after_revisions(transaction, done.reworded)
            appending.after_addition(self._scope.core, transaction, done)
            added = log.as_messages(transaction, done.rows)
        if transaction.has_unread:
            wait_for_reader()
            read_waiting(self._scope)
        return added

    def messages(
        self, *, last: int | None = None, after: str | None = None, limit: int | None = None
    ) -> list[Message]:
        """Read the thread's log: all of it, its end or one page.

        Args:
            last: Read only this many messages from the end.
            after: Start after the message with this id.
            limit: Read at most this many messages.

        Returns:
            The messages in order. A thread that does not exist has none.

        Raises:
            InvalidInputError: `last` is given together with `after` or `limit`.
            NotFoundError: No message has the id in `after`.
        """
        if last is not None and (after, limit) != (None, None):
            raise InvalidInputError("Give either `last`, or `after` and `limit`.")
        self._scope.saw_thread(self._name)
        with self._scope.reading() as transaction:
            if last is not None:
                return log.latest(transaction, self._name, validation.count(last, "`last`"))
            most = None if limit is None else validation.count(limit, "`limit`")
            return log.read(transaction, self._name, after, most)

    def message(self, id: str) -> Message:
        """Read one message, in its latest revision.

        Args:
            id: The message's id.

        Raises:
            NotFoundError: The thread has no message with that id.
        """
        self._scope.saw_thread(self._name)
        with self._scope.reading() as transaction:
            rows = threads.by_serials(transaction, [log.serial_of(transaction, self._name, id)])
            return log.as_messages(transaction, rows)[0]

    def context(
        self,
        budget: int | None = None,
        *,
        strategy: Strategy = "auto",
        exchanges: int = 3,
        format: Format = "openai",
        system: str | None = None,
        query: str | None = None,
        at: When | None = None,
        profile: bool = True,
        instructions: bool | Iterable[str] = False,
        episodes: Iterable[str] = (),
    ) -> Any:
        """Build the messages to send to a model now. The log is not changed.

        By default they are the system message, pinned facts, a summary, the recent turns, and what
        recall finds for the current message. Once the model has called a tool, those parts stay
        the same until its final answer, unless a memory is removed.

        Args:
            budget: The most tokens that the result may take. By default it is 4,000, or more if
                the system message and the user's message need it. For `"buffer"` and `"window"`
                it is unlimited.
            strategy: `"auto"` sends the parts above, `"buffer"` the whole thread, `"window"` the
                last `exchanges`, `"tokens"` the latest exchanges that fit, and `"summary"` the
                summary with the last `exchanges`.
            exchanges: How many exchanges `"window"` and `"summary"` keep. An exchange is a user's
                message and what followed it.
            format: `"openai"` for Chat Completions, `"responses"` for OpenAI's Responses API,
                `"anthropic"`, `"gemini"`, `"ollama"` or `"langchain"`.
            system: Text that replaces the system messages that open the thread.
            query: What to recall, in place of the current message.
            at: Send the facts that hold at this moment; by default, now.
            profile: Whether to send the user's profile, such as their preferences, unasked.
            instructions: The names of the parts of the instructions that join the system message,
                or True for all of them.
            episodes: The sets of episodes to take similar cases from, by name. It needs `"auto"`.

        Returns:
            A list of messages, or for `"anthropic"` a dict with `system` and `messages`, and for
            `"gemini"` one with `system_instruction` and `contents`.

        Raises:
            InvalidInputError: A given budget cannot hold the system message, the pinned facts and
                the current message. The error gives the size needed.
        """
        validation.one_of(strategy, get_args(Strategy), "strategy")
        validation.one_of(format, get_args(Format), "format")
        if not isinstance(system, str | None):
            raise InvalidInputError(f"`system` must be text, not {validation.shown(system)}.")
        sets = names(episodes, "episodes")
        if sets and strategy != "auto":
            raise InvalidInputError('Only the strategy "auto" has room for `episodes`.')
        usual = UNLIMITED if strategy in ("buffer", "window") else limits.BUDGET
        parts = None if instructions is True else names(instructions or (), "instructions")
        options = Options(
            strategy=strategy,
            budget=usual if budget is None else validation.count(budget, "`budget`"),
            may_stretch=budget is None,
            exchanges=validation.count(exchanges, "`exchanges`", least=1),
            system=system,
            query=None if query is None else validation.text(query, "`query`"),
            at=at,
            profile=bool(profile),
            instructions=parts,
            episodes=sets,
            format=format,
        )
        database = self._scope.core.database
        if fence.current(database):
            self._fence = None
            return self._context(options)
        while True:
            self._fence = database.new_fence()
            # No model has read this prompt yet, so a removal only means that it is built again.
            with suppress(RemovedError), self._fence.applied():
                return self._context(options)

    def _context(self, options: Options) -> Any:
        self._scope.saw_thread(self._name)
        return formats.render(Builder(self._scope, options).build(self._name).turns, options.format)

    def report(self, worked: bool, feedback: str | None = None) -> Episode | None:
        """Say how the thread's latest run turned out, so that a similar task can learn from it.

        A run is a user's request with all that the agent did for it. It is kept as an episode.

        Args:
            worked: Whether the run did what was wanted, as a test or the user's rating shows.
            feedback: A few words on why, of up to 1,000 characters.

        Returns:
            The run's episode, or None if the run is withheld or its episode was forgotten.

        Raises:
            NotFoundError: The thread has no answer or tool call yet.
        """
        if not isinstance(worked, bool):
            raise InvalidInputError(
                f"`worked` must be True or False, not {validation.shown(worked)}."
            )
        if feedback is not None:
            validation.within_limit(validation.text(feedback, "`feedback`"), 1_000, "`feedback`")
            feedback = self._scope.core.storable(feedback)
        with self._scope.writing_text() as transaction:
            return runs.report(self._scope.core, transaction, self._name, worked, feedback)

    def withhold(self, messages: Named | None = None) -> None:
        """Keep messages in this thread, and never bring them up in another. `release` undoes it.

        The replies to them are withheld too. Their sentences leave the user's profile, and what was
        learned from them is retired.

        Args:
            messages: A message, a hit or an id, or a list of them. By default the thread becomes
                private: all of it is withheld, later messages too.

        Raises:
            NotFoundError: The thread has no such message.
        """
        with self._scope.alone.writing() as transaction:
            if messages is None:
                withholding.make_private(self._scope.core, self._name, transaction)
            else:
                withholding.withhold(self._scope.core, transaction, self._at(transaction, messages))

    def release(self, messages: Named | None = None) -> None:
        """Let withheld messages be brought up again, with what was learned from them.

        Args:
            messages: A message, a hit or an id, or a list of them. By default it is the whole
                thread. A private thread stops being private, but any messages that were withheld
                one by one stay so.

        Raises:
            NotFoundError: The thread, or one of the messages, does not exist.
            InvalidInputError: Messages are named, and the thread is private.
        """
        scope = replace(self._scope, prepare=None)
        with scope.alone.writing() as transaction:
            if (thread := threads.find(transaction, self._name)) is None:
                raise NotFoundError(f"There is no thread {self._name!r} to release.")
            if messages is None:
                stretches = [addresses.thread_serials(thread.number)]
            elif withheld.is_private(transaction, thread.number):
                raise InvalidInputError("A private thread can only be released as a whole.")
            else:
                stretches = self._at(transaction, messages)
            withholding.release(scope.core, transaction, stretches)
        self._scope = scope
        read_waiting(scope)

    def _at(self, transaction: Transaction, messages: Named) -> list[addresses.Stretch]:
        """Return where these messages are, and the replies to them."""
        is_one = isinstance(messages, str) or not isinstance(messages, Iterable)
        found = set[int]()
        for one in [messages] if is_one else cast(Iterable[object], messages):
            target = forgetting.target(one, self._name)
            if target.thread != self._name:
                raise NotFoundError(f"The thread {self._name!r} has no message {target.id!r}.")
            found.add(log.serial_of(transaction, self._name, target.id))
        found |= {row.serial for row in replies.following(transaction, found)}
        return [(serial, serial) for serial in sorted(found)]

    def learn(self) -> list[FactVersion]:
        """Have the chat model learn facts from the messages that it has not read yet, at once.

        Returns:
            The versions of facts that were made. `Scope.undo` takes one back.

        Raises:
            ModelError: The `Memory` has no model, or the model failed. The messages concerned stay
                unlearned.
        """
        self._scope.core.require_model()
        with self._scope.reading() as transaction:
            thread = threads.find(transaction, self._name)
        return [] if thread is None else learner.learn(self._scope.alone, thread.number)

    def delete(self) -> Forgotten:
        """Remove the thread for good, with its checkpoints and what was learned from it.

        Returns:
            How many memories of each kind were removed.

        Raises:
            NotFoundError: The thread does not exist.
        """
        return pruning.delete_thread(self._scope.alone, self._name)
