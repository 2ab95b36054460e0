"""Images, documents and recordings in one form, whichever provider's block they came in."""

import base64
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from afterword.base.language.tokens import remembering

PDF = "application/pdf"
# The most that providers charge for an image, and for a page, which they read as text and image.
IMAGE_TOKENS, _PAGE_TOKENS = 1_600, 3_000
# Sound costs up to 32 tokens a second. These assume 16 kHz WAV, or 64 kbit/s if it is compressed.
_BYTES_PER_TOKEN = {"audio/wav": 1_000, "audio": 250, "video": 250, "text": 3}
_MOST_INFLATED_BYTES = 8_000_000

_DATA_URL = re.compile(r"data:([^;,]*)(?:;[^;,]*)*?;base64,")
_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,500}?stream\r?\n", re.S)
# What the base64 of each kind of file begins with, for blocks that do not name their type.
_SIGNATURES = {
    "iVBOR": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBER": PDF,
}
_COMMON_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_FAMILIES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("document", "file", "input_file", "media", "text-plain"), "application"),
}


@dataclass(frozen=True, slots=True)
class Attachment:
    # Such as "image/png", or only "image" where the block says no more.
    media_type: str
    # It has one of these three. The data is base64, and the id is that of an upload to OpenAI.
    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    name: str | None = None
    detail: str | None = None

    @property
    def family(self) -> str:
        return self.media_type.partition("/")[0]

    @property
    def is_common_image(self) -> bool:
        """Whether it is an image of a type that OpenAI and Anthropic take, as far as is known."""
        return self.media_type in _COMMON_IMAGES or (self.media_type == "image" and not self.data)

    @property
    def as_url(self) -> str | None:
        return f"data:{self.media_type};base64,{self.data}" if self.data else self.url

    @property
    def tokens(self) -> int:
        """An estimate on the high side. A file that is only linked counts as one image or page."""
        if self.media_type == PDF:
            return _PAGE_TOKENS * (_pages(self.data) if self.data else 1)
        rate = _BYTES_PER_TOKEN.get(self.media_type) or _BYTES_PER_TOKEN.get(self.family)
        return len(self.data) * 3 // 4 // rate + 1 if self.data and rate else IMAGE_TOKENS


def read(block: Mapping[str, Any]) -> Attachment | None:
    """The attachment in a content block, if it is one."""
    kind = block.get("type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        return None
    inner = block.get("source") or block.get(kind)
    fields = {**block, **inner} if isinstance(inner, dict) else block

    def text(*keys: str) -> str | None:
        return next((one for key in keys if isinstance(one := fields.get(key), str) and one), None)

    family, media_type = _FAMILIES[kind], text("media_type", "mime_type")
    data, url = text("data", "base64", "file_data"), text("url", "image_url", "file_url")
    if inline := _DATA_URL.match(whole := data or url or ""):
        media_type, data, url = inline[1], whole[inline.end() :], None
    if family == "audio" and not media_type:
        media_type = f"audio/{text('format') or 'wav'}"
    if data and ("-" in data or "_" in data):
        # Gemini's SDK writes the URL-safe alphabet, which no other provider reads.
        data = data.replace("-", "+").replace("_", "/")
    media_type = media_type and media_type.lower().replace("image/jpg", "image/jpeg")
    # Anthropic refuses an image whose bytes are of another type than it is said to be.
    if data and (not media_type or media_type.startswith("image")):
        found = (one for key, one in _SIGNATURES.items() if data.startswith(key))
        media_type = next(found, media_type)
    is_pdf = url and (kind == "document" or url.lower().endswith(".pdf"))
    return Attachment(
        media_type or (PDF if is_pdf else family),
        data,
        url,
        file_id=None if "source" in block else text("file_id"),
        name=text("filename", "title"),
        detail=text("detail"),
    )


@remembering
def _pages(data: str) -> int:
    """Count a PDF's pages. Newer files keep them in compressed streams of objects."""
    try:
        file = base64.b64decode(data)
    except ValueError:
        return 1
    pages, left = len(_PAGE.findall(file)), _MOST_INFLATED_BYTES
    for found in _OBJECT_STREAM.finditer(file):
        end = file.find(b"endstream", found.end())
        if left <= 0 or end < 0:
            break
        left -= end - found.end()
        try:
            objects = zlib.decompressobj().decompress(file[found.end() : end], max(left, 1))
        except zlib.error:
            continue  # It is encrypted, or packed in another way.
        pages, left = pages + len(_PAGE.findall(objects)), left - len(objects)
    return max(pages, 1)
