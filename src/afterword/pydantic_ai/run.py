"""Records one run of a Pydantic AI agent, and keeps the history that the next one goes on from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import DeferredToolRequests, ToolReturn
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.result import FinalResult

from afterword.agent.fencing import Fence
from afterword.agent.recording import UNRECORDED, Custody, Provenance, Recorder
from afterword.agent.run_log import RunLog, Transaction, withhold
from afterword.base import observing
from afterword.core import ScopeHandle
from afterword.pydantic_ai import loading
from afterword.pydantic_ai.origins import Origins
from afterword.pydantic_ai.pieces import Piece, pieces_of, stored_fields

_OUTPUT = "Final result processed."
_SKIPPED = "Tool not executed - a final result was already processed."


def _custody(pieces: Sequence[Piece]) -> Custody:
    def places_before(moment: datetime) -> list[int]:
        times = (piece.message.timestamp for piece in pieces)
        return [at for at, said in enumerate(times) if said and said.astimezone() < moment]

    return Custody(places_before=places_before)


class Run:
    """What is known of one run. Without a recorder, it only reads."""

    def __init__(
        self, scope: ScopeHandle, thread: str, recorder: Recorder[Piece] | None, fence: Fence
    ) -> None:
        self.scope, self.thread, self.fence, self._recorder = scope, thread, fence, recorder
        self._log, self._serials = RunLog(scope, thread), dict[str, int]()
        self.loaded = loading.Loaded()
        self.origins = Origins({}, [])
        self._is_held = self._has_asked = False
        # Whether a validator has turned down the response that is yet to be recorded.
        self.is_rejected = False

    def begin(
        self, given: list[ModelMessage], *, has_prompt: bool, results: Collection[str]
    ) -> None:
        """Read the thread, and fill an empty history from it. `results` has ids of calls."""
        # Pydantic AI refuses a new prompt after a call with no result, as a crash leaves it.
        resumes = not has_prompt or bool(results)
        with observing.operation("agent.load", self.scope.labels, lambda: self.fence):
            self.loaded = loading.load(
                self.scope, self.thread, resumes=resumes, only=results if has_prompt else ()
            )
        self._is_held = bool(given)
        if not given:
            given[:] = self.loaded.messages
        elif resumes and not self.loaded.logged and self._recorder:
            # This raises if the exchange to resume was removed, before any of its tools runs.
            pieces = pieces_of(given)
            self._recorder.removed(self.scope, self.thread, pieces, _custody(pieces))
        self.origins = Origins(self.loaded.logged, given)
        if self._is_held:
            self.origins.adopt()

    def before_request(self, history: Sequence[ModelMessage]) -> None:
        """Record what the model is about to be sent, now that every processor has had its turn."""
        self.origins.processed(history)
        if not self._has_asked:
            self.origins.retried(self.loaded.failed)
        self._has_asked = True
        # The model need not wait while the messages that it is about to see are encoded.
        self._record(self.origins.to_record(), self._log.under_way, encode=False)

    def serials(self, pieces: Sequence[Piece]) -> list[int]:
        return [self._serials.get(piece.id, UNRECORDED) for piece in pieces]

    def finish(self, history: Sequence[ModelMessage]) -> None:
        """Record the run's end, and have the next run go on from this history."""
        self.origins.produced(history)
        pieces = self.origins.named(pieces_of(history))

        def finished(transaction: Transaction, new: Sequence[int]) -> None:
            kept = [
                (serial, {} if one.id else stored_fields(one))
                for one, serial in zip(pieces, self.serials(pieces), strict=True)
                if serial > 0 or not one.id
            ]
            # A caller that holds the history keeps its summaries, and a removal outdates them.
            is_stale = self._is_held or self.fence.has_lost_anything(self.scope.labels)
            before = None if is_stale else self.loaded.serials
            self._log.finished(transaction, new, kept, before)

        self._record(self.origins.to_record(), finished, is_last=True)

    def fail(self, history: Sequence[ModelMessage], roles: Sequence[str], *, blocks: bool) -> None:
        """Record the last pieces of these roles. The next run starts where this one did.

        If the error `blocks` the prompt, as a guardrail's does, that is withheld.
        """
        self.origins.produced(history)
        if pieces := self.origins.to_record(roles=roles) if self._has_asked else []:
            self._record(pieces, self._log.under_way)
            if blocks and self._recorder and pieces[-1].role == "user":
                with self.fence.applied():
                    withhold(self.scope, self.serials(pieces[-1:]))

    def _record(
        self,
        pieces: Sequence[Piece],
        then: Callable[[Transaction, Sequence[int]], None],
        *,
        encode: bool = True,
        is_last: bool = False,
    ) -> None:
        """Record pieces, and in the same transaction call `then` with the new ones' serials."""
        if self._recorder is None:
            return
        was_called = False
        new = {at for at, one in enumerate(pieces) if one.id in self.origins.made}
        # What the model is told of a rejection may quote the output.
        rejected = [at for at in new if self.is_rejected and pieces[at].role != "user"]
        self.is_rejected = False

        def after_write(
            transaction: Transaction, serials: Sequence[int], new: Sequence[int]
        ) -> None:
            nonlocal was_called
            self._serials.update(zip((one.id for one in pieces), serials, strict=True))
            then(transaction, [serials[at] for at in new if pieces[at].id not in self.loaded.ids])
            was_called = True

        with self.fence.applied():
            serials = self._recorder.record(
                self.scope,
                self.thread,
                pieces,
                checkpointed=False,
                after_write=after_write,
                encode=encode,
                custody=_custody(pieces),
                # A capability that answers in the model's place has blocked the prompt.
                provenance=Provenance(new, rejected=rejected, is_blocked=not self._has_asked),
            )
            self._serials.update(zip((one.id for one in pieces), serials, strict=True))
            if is_last and not was_called:
                with self.scope.writing() as transaction:
                    then(transaction, ())


def request_after(
    response: ModelResponse, final: FinalResult[Any], results: Mapping[str, object]
) -> list[ModelRequest]:
    """Rebuild the request of a last response's results, which `run_stream` shows no capability.

    `results` has what each tool returned or raised, by the id of its call.
    """
    output = final.output
    waiting = [*output.calls, *output.approvals] if isinstance(output, DeferredToolRequests) else []
    ids = {one.tool_call_id for one in waiting}
    calls = [one for one in response.tool_calls if one.tool_call_id not in ids]
    return _request(response, calls, results, final.tool_call_id)


def request_so_far(response: ModelResponse, results: Mapping[str, object]) -> list[ModelRequest]:
    """Return the results of the tools that had returned when the run was interrupted."""
    returned = {id for id, result in results.items() if not isinstance(result, Exception)}
    calls = [one for one in response.tool_calls if one.tool_call_id in returned]
    return [replace(one, state="interrupted") for one in _request(response, calls, results, None)]


def _request(
    response: ModelResponse,
    calls: Sequence[ToolCallPart],
    results: Mapping[str, object],
    output_call: str | None,
) -> list[ModelRequest]:
    parts: list[ModelRequestPart] = []
    shown: list[ModelRequestPart] = []
    for call in calls:
        part = ToolReturnPart(call.tool_name, _SKIPPED, call.tool_call_id)
        result = results.get(call.tool_call_id, _SKIPPED)
        if call.tool_call_id == output_call:
            part.content, part.tool_kind = _OUTPUT, "output"
        elif isinstance(result, Exception):
            part.content, part.outcome = str(result), "failed"
        elif isinstance(result, ToolReturn):
            part.content, part.metadata = result.return_value, result.metadata
            shown += [UserPromptPart(result.content)] if result.content else []
        else:
            part.content = result
        parts.append(part)
    run = {"run_id": response.run_id, "conversation_id": response.conversation_id}
    request = ModelRequest([*parts, *shown], timestamp=datetime.now(UTC), **run)  # type: ignore[arg-type]
    return [request] if parts else []
