"""Reads the text of attachments, and the message inside an S/MIME signature."""

import io
from pathlib import PurePath

from afterword import AfterwordError
from afterword.operations.transfer import documents

_MAX_BYTES, _MAX_CHARACTERS = 10_000_000, 20_000


def text_of(name: str, data: bytes, plain: str | None) -> str | None:
    """Return an attachment's text or why it has none, or None if it is of another kind.

    `plain` is its content decoded, if it says that it is text.
    """
    file = io.BytesIO(data)
    try:
        if (format := documents.format_of(file, PurePath(name).suffix.lower())) is None:
            return plain and _start_of(plain)
        if len(data) > _MAX_BYTES:
            return f"[It cannot be read: it has more than {_MAX_BYTES:,} bytes.]"
        found = documents.text_of(file, format)
    except AfterwordError as error:
        return f"[It cannot be read: {error}]"
    return _start_of(found) or "[It has no text. It may be a scan.]"


def _start_of(text: str) -> str:
    return text[:_MAX_CHARACTERS] + "\n[The rest is not kept.]" * (len(text) > _MAX_CHARACTERS)


def signed_content(data: bytes) -> bytes | None:
    """Return the signed message, or None if the data is encrypted, damaged or only certificates."""
    # The inspector imports this module, and must work without the mail extra.
    from asn1crypto.cms import ContentInfo
    from asn1crypto.core import OctetString, ParsableOctetString

    try:
        envelope = ContentInfo.load(data)
        if envelope["content_type"].native != "signed_data":
            return None
        message = envelope["content"]["encap_content_info"]["content"]
        return bytes(message) if isinstance(message, OctetString | ParsableOctetString) else None
    except (ValueError, TypeError, RecursionError):
        return None
