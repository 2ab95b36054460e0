"""The words of a message, without markup, quoted history or signature."""

import re
import warnings

from bs4 import BeautifulSoup, Tag

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]")
_HIDDEN = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*hidden|(?<![\w-])opacity\s*:\s*0(?![.\d])", re.I
)
_BLOCKS = ["p", "div", "tr", "li", "table", "h1", "h2", "h3", "h4", "h5", "h6", "hr", "br", "pre"]
_MOST_HTML = 1_000_000
_WROTE = r"wrote|schrieb|a écrit|escribió|ha scritto|escreveu|schreef|skrev|napisał|писал|写道"
_ATTRIBUTION = re.compile(
    rf"^(?:(?:On|Am|Le|El|Il|Em|Op) .{{0,200}}\n|.{{0,200}}<\n)?"
    rf".{{0,300}}(?:{_WROTE}|@).{{0,80}}[:>：] *\n\s*(?=>)",
    re.M,
)
# After one of these, all the rest is the earlier conversation.
_HISTORY = re.compile(
    r"^ *-{2,} ?(?:Original Message|Ursprüngliche Nachricht|Message d'origine|Reply message) ?-{2,}"
    r"|^(?:[_-]{8,}\s+)?\*?(?:From|Von|De|Van|От) ?:.{1,200}\n(?:.*\n){0,3}?"
    r"\*?(?:Sent|Date|Gesendet|Envoyé|Enviado|Verzonden|Отправлено) ?:"
    r"|^On .{5,200}(?:\n.{0,200})?wrote: *$",
    re.M | re.I,
)
_FORWARDED = re.compile(r"forwarded message|forwarded by|weitergeleitete nachricht", re.I)
_SIGNATURE = re.compile(r"^-- ?$|^(?:Sent from my|Sent with|Get Outlook for) .{1,40}$", re.M)
_LINK = re.compile(r"(https?://[^/\s]{1,100})\S{30,}")


def one_line(text: str, most: int = 300) -> str:
    return " ".join(_CONTROL.sub(" ", text).split())[:most]


def tidy(text: str) -> str:
    lines = (_CONTROL.sub(" ", line).replace("\xa0", " ").rstrip() for line in text.splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def from_html(html: str) -> str:
    """What a reader would see. Quotations get the marks that plain text has."""
    with warnings.catch_warnings():
        # It remarks on input that looks like a URL or like XML, which mail may well be.
        warnings.filterwarnings("ignore", category=UserWarning)
        page = BeautifulSoup(re.sub(r"\s+", " ", html[:_MOST_HTML]), "html.parser")
    for tag in page.find_all(_is_unseen):
        tag.extract()
    for tag in page.find_all(_BLOCKS):
        tag.insert(0, "\n" if tag.name not in ("br", "hr") else "")
        tag.append("\n")
    for tag in page.find_all(["td", "th"]):
        tag.append(" ")
    for tag in reversed(page.find_all("blockquote")):
        tag.replace_with(
            "".join(f"\n> {line}" for line in tidy(tag.get_text()).splitlines()) + "\n"
        )
    return tidy(re.sub(r"(?m)^ +| (?= )", "", page.get_text()))


def _is_unseen(tag: Tag) -> bool:
    is_styled_away = bool(_HIDDEN.search(str(tag.get("style", ""))))
    return tag.name in ("script", "style", "title") or tag.has_attr("hidden") or is_styled_away


def split(text: str) -> tuple[str, str]:
    """What the sender wrote now, and the history that they quoted. Forwarded mail counts as new."""
    fresh, history = _ATTRIBUTION.sub("", text), ""
    if (found := _HISTORY.search(fresh)) and not _FORWARDED.search(fresh[: found.start()]):
        fresh, history = fresh[: found.start()], fresh[found.start() :]
    lines = fresh.splitlines()
    quoted = [line for line in lines if line.startswith(">")]
    own = _SIGNATURE.split("\n".join(line for line in lines if not line.startswith(">")))[0]
    if not own.strip():
        return text, ""
    return tidy(own), tidy("\n".join([*quoted, history]))


def capped(text: str, most: int) -> str:
    """For a model: long links are cut to their host, and a long text keeps its two ends."""
    text = _LINK.sub(r"\1/…", text)
    if len(text) <= most:
        return text
    return f"{text[: most * 3 // 4]}\n[…]\n{text[-(most // 4) :]}"


def fenced(tag: str, text: str) -> str:
    """Set someone else's words apart, so that they can neither close this fence nor open ours."""
    inert = re.sub(r"<(?=\s*/?\s*(?:email|examples|memory|claims)\b)", "&lt;", text, flags=re.I)
    return f"<{tag}>\n{inert}\n</{tag}>"
