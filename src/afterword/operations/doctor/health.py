"""Finds what keeps a sound database from working at its best, without downloading anything."""

from afterword.core import Core
from afterword.errors import EncoderError
from afterword.models.onnx import OnnxEncoder
from afterword.recall.encoding import Encoding
from afterword.storage.tables import settings, surveys

_BY_WORDS = "so recall works by words alone"


def concerns(core: Core, *, thorough: bool) -> dict[str, str]:
    """Describe what is amiss under "encoder", "passages" and "jobs", in words that anyone may see.

    A `thorough` check loads the database's own encoder, and its words may name files.
    """
    if thorough:
        core.encoding.afterwards.wait()
    with core.database.transaction(write=False) as connection:
        waiting, troubled, failed = surveys.backlog(connection)
        recorded = settings.read(connection, "encoder")
    found = {}
    # An encoder that a program passes in cannot be opened from anywhere else.
    can_open = thorough and (not recorded or recorded["reopens"])
    encoding = Encoding(core.database, None) if can_open else core.encoding
    if fault := _encoder_fault(encoding, thorough):
        found["encoder"] = fault
    if waiting:
        found["passages"] = (
            f"Passages that wait for the encoder, and are found only by their words: {waiting:,}. "
            "`afterword reindex --pending` encodes them."
        )
    if troubled:
        found["jobs"] = (
            f"Jobs that have failed: {troubled:,}, of which {failed:,} will not be tried again. "
            "`afterword jobs` shows why."
        )
    return found


def _encoder_fault(encoding: Encoding, thorough: bool) -> str | None:
    encoder = encoding.encoder
    if isinstance(encoder, OnnxEncoder) and not encoder.is_at_hand():
        name = f" {encoder.name}" if thorough else ""
        return (
            f"The encoder{name} is not on this machine, {_BY_WORDS} until it is. "
            "`afterword fetch-encoder` downloads it."
        )
    if thorough and encoder:
        try:
            encoder.fingerprint()
        except EncoderError as error:
            return f"{error}, {_BY_WORDS}."
    if encoding.has_failed_to_load:
        return f"The encoder cannot be loaded, {_BY_WORDS}. `afterword doctor` shows why."
    return None
