"""One named part of a system prompt."""

from collections.abc import Iterator
from contextlib import contextmanager

from afterword.base import paths, validation
from afterword.base.observing import observed
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.instructions import feedback as learning
from afterword.kinds.instructions import rules, versions
from afterword.kinds.instructions.versions import Part
from afterword.operations.learning import policy
from afterword.records import InstructionVersion, Rule
from afterword.storage.tables import instructions


def give_feedback(
    scope: ScopeHandle,
    text: str,
    part: str | None,
    *,
    thread: str | None,
    review: bool | None,
    background: bool,
    by: str,
    verbatim: bool = True,
) -> list[InstructionVersion]:
    with scope.reading() as transaction:
        is_held = policy.effective(transaction).review if review is None else bool(review)
    given = learning.Feedback(
        text=text,
        part=part,
        thread=None if thread is None else validation.name(thread, "A thread's name"),
        review=is_held,
        by=_author(by),
        defaults=scope.core.instructions,
        also=scope.also,
        verbatim=bool(verbatim),
    )
    return learning.give(scope, given, background=background)


@observed("instructions", quiet="rules history")
class Instructions:
    """One named part of a system prompt, from `Scope.instructions`.

    A part is a list of rules, one a line: the default in code, then each ancestor's rules from the
    root down, then the scope's own. Every change makes a version, which its method returns.
    """

    def __init__(self, scope: ScopeHandle, name: str) -> None:
        self._scope = scope
        self._name = validation.name(name, "The name of instructions")

    def __repr__(self) -> str:
        return f"<Instructions {self._name!r} in {paths.describe(self._scope.labels)}>"

    @contextmanager
    def _part(self, *, write: bool, if_version: int | None = None) -> Iterator[Part]:
        with self._scope.writing() if write else self._scope.reading() as transaction:
            part = Part(transaction, self._name, self._scope.core.instructions.get(self._name, ""))
            if if_version is not None:
                part.require_version(validation.count(if_version, "`if_version`"))
            yield part

    @property
    def name(self) -> str:
        """The part's name."""
        return self._name

    @property
    def text(self) -> str:
        """The rules in force, one a line, ready for a system prompt."""
        return "\n".join(rule.text for rule in self.rules())

    @property
    def version(self) -> int:
        """The number of this scope's version that is in force, or 0. `if_version` takes it."""
        with self._part(write=False) as part:
            return part.version

    def rules(self) -> list[Rule]:
        """List the rules of `text`, each with its scope and whether it is locked."""
        with self._part(write=False) as part:
            return part.merged()

    def set(
        self, text: str, *, by: str = "user", if_version: int | None = None
    ) -> InstructionVersion:
        """Replace the default and this scope's own rules. Inherited and locked ones stay.

        An inherited rule that this scope has removed stays removed.

        Args:
            text: The new rules, one a line, of up to 20,000 characters in all.
            by: Who is recorded in the history as the author.
            if_version: Change nothing unless this is still the part's `version`.

        Returns:
            The new version. Its status is `"refused"`, and nothing changes, if a new rule
                contradicts a locked one.

        Raises:
            ConflictError: The part is not at `if_version`.
        """
        if not isinstance(text, str):
            raise InvalidInputError(f"Instructions must be text, not {validation.shown(text)}.")
        validation.within_limit(text, rules.MAX_CHARACTERS, "The text")
        with self._part(write=True, if_version=if_version) as part:
            return part.replace_text(self._scope.core.storable(text), _author(by))

    def learn(
        self,
        feedback: str,
        *,
        thread: str | None = None,
        review: bool | None = None,
        background: bool = False,
        by: str = "user",
        verbatim: bool = True,
    ) -> InstructionVersion | None:
        """Have the chat model edit the rules to follow feedback. With no model, it becomes a rule.

        Args:
            feedback: What should change, in up to 1,000 characters.
            thread: The name of the conversation that the feedback is about.
            review: Whether the change waits for `approve`. By default the scope's `learning`
                settings decide.
            background: Leave the work to a job, and return at once.
            by: Who is recorded as the author, unless a model makes the edits.
            verbatim: Whether the feedback itself becomes a rule if no edit is made from it. Pass
                False for text that your program wrote, such as a description of an edit.

        Returns:
            The new version, or None with `background` or if nothing changed. Its status is
                `"refused"` if the feedback contradicts a locked rule.

        Raises:
            NotFoundError: The thread does not exist.
            ModelError: The model failed.
        """
        made = give_feedback(
            self._scope,
            feedback,
            self._name,
            thread=thread,
            review=review,
            background=background,
            by=by,
            verbatim=verbatim,
        )
        return made[0] if made else None

    def history(self) -> list[InstructionVersion]:
        """List this scope's versions of the part, oldest first, proposed and rejected ones too."""
        with self._scope.reading() as transaction:
            return [
                versions.to_version(transaction, row)
                for row in instructions.versions(transaction, self._name)
            ]

    def rollback(
        self, version: int, *, by: str = "user", if_version: int | None = None
    ) -> InstructionVersion:
        """Make a new version with the rules of an earlier one. Locked rules stay.

        Args:
            version: A version's number, from `history`, or 0 for the rules before the first.
            by: Who is recorded in the history as the author.
            if_version: Change nothing unless this is still the part's `version`.

        Raises:
            NotFoundError: The version does not exist.
            InvalidInputError: The version was never applied.
            ConflictError: The part is not at `if_version`.
        """
        with self._part(write=True, if_version=if_version) as part:
            return part.rollback(validation.count(version, "`version`"), _author(by))

    def lock(
        self, rule: str, *, by: str = "user", if_version: int | None = None
    ) -> InstructionVersion:
        """Keep a rule from being changed or hidden, here and in every descendant.

        Args:
            rule: The rule's whole line.
            by: Who is recorded in the history as the author.
            if_version: Change nothing unless this is still the part's `version`.

        Raises:
            NotFoundError: The part has no such rule.
            ConflictError: The part is not at `if_version`.
        """
        with self._part(write=True, if_version=if_version) as part:
            return part.set_locked(validation.text(rule, "A rule"), True, _author(by))

    def unlock(
        self, rule: str, *, by: str = "user", if_version: int | None = None
    ) -> InstructionVersion:
        """Let a locked rule be changed again.

        Args:
            rule: The rule's whole line.
            by: Who is recorded in the history as the author.
            if_version: Change nothing unless this is still the part's `version`.

        Raises:
            NotFoundError: The part has no such rule.
            InvalidInputError: Another scope locked the rule.
            ConflictError: The part is not at `if_version`.
        """
        with self._part(write=True, if_version=if_version) as part:
            return part.set_locked(validation.text(rule, "A rule"), False, _author(by))

    def approve(
        self, version: int, *, by: str = "user", if_version: int | None = None
    ) -> InstructionVersion:
        """Apply a proposed version's edits to the rules as they are now.

        Args:
            version: The proposed version's number.
            by: Who is recorded in the history as the author.
            if_version: Change nothing unless this is still the part's `version`.

        Returns:
            The new version. Its status is `"refused"` if the edits contradict a locked rule.

        Raises:
            NotFoundError: The version does not exist.
            InvalidInputError: The version is not waiting for approval.
            ConflictError: The part is not at `if_version`.
        """
        with self._part(write=True, if_version=if_version) as part:
            return part.decide(validation.count(version, "`version`"), True, _author(by))

    def reject(self, version: int) -> InstructionVersion:
        """Turn down a proposed version, and return it as `"rejected"`. The rules do not change.

        Args:
            version: The proposed version's number.

        Raises:
            NotFoundError: The version does not exist.
            InvalidInputError: The version is not waiting for approval.
        """
        with self._part(write=True) as part:
            return part.decide(validation.count(version, "`version`"), False, "user")


def _author(by: object) -> str:
    return validation.name(by, "`by`")
