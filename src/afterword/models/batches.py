"""Gets many texts through an encoder that may refuse large requests, or certain texts."""

from collections.abc import Iterator, Sequence

from afterword.errors import EncoderError
from afterword.models.encoder import TRIAL, Encoded, Encoder

# After this many texts have failed in a row, a harmless one shows whether to go on.
_FAILURES_IN_A_ROW = 4


def each(encoder: Encoder, texts: Sequence[str]) -> Iterator[Encoded | EncoderError]:
    """Yield each text's encoding, or else its error, so that one bad text holds up no other.

    A request that fails is halved, which finds a provider's limit and a bad text alike.

    Raises:
        EncoderError: The encoder fails on a harmless text too.
    """
    done, in_a_row = 0, 0
    size = most = len(texts)
    while part := texts[done : done + size]:
        try:
            encoded = encoder.encode(part)
        except EncoderError as error:
            if 1 < len(part) == len(texts):
                encoder.encode([TRIAL])
            if len(part) > 1:
                size = most = (len(part) + 1) // 2
                continue
            yield error
            # This text explains the failures before it, so the size was not their cause.
            done, in_a_row, most = done + 1, in_a_row + 1, len(texts)
            if in_a_row % _FAILURES_IN_A_ROW == 0:
                encoder.encode([TRIAL])
        else:
            yield from encoded
            done, in_a_row, size = done + len(part), 0, min(2 * size, most)


def whole(encoder: Encoder, texts: Sequence[str]) -> list[Encoded]:
    """Encode every text, or raise the error of the first that cannot be."""
    found = []
    for one in each(encoder, texts):
        if isinstance(one, EncoderError):
            raise one
        found.append(one)
    return found
