"""Gives the lines that a reader of an HTML page sees. Inscriptis lays them out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inscriptis import Inscriptis
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.model.config import ParserConfig
from lxml import etree, html

_HIDDEN = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*hidden|(?<![\w-])opacity\s*:\s*0(?![.\d])", re.I
)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
# Inscriptis recurses, so tags below this depth are taken out and their text is kept.
_DEEPEST = 200
# A wider table, or a longer cell, lays a page out and holds no data.
_WIDEST, _LONGEST_CELL = 30, 200
# Characters that Unicode reserves for a program's own use carry the structure through the layout.
_HEADING, _QUOTE, _UNQUOTE = "\ufdd0", "\ufdd1", "\ufdd2"


class Line(NamedTuple):
    text: str
    # From 1 to 6 for a heading.
    level: int
    is_quoted: bool


def parsed(page: str) -> tuple[html.HtmlElement, str | None]:
    """Return a page's tree, and the cause if only its start could be read."""
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    clean = re.sub(f"[{_HEADING}-{_UNQUOTE}\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", page)
    # The parser would drop what follows the end of the page, which a browser shows.
    clean = re.sub(r"(?i)</(?:body|html)\s*>", "", clean)
    tree = etree.fromstring(clean.encode(errors="replace"), parser)
    failures = (one.message for one in parser.error_log.filter_from_fatals())
    failure = next((one.partition(",")[0].strip() for one in failures), None)
    return html.Element("html") if tree is None else tree, failure


def lines(tree: html.HtmlElement, between_cells: str = " ") -> Iterator[Line]:
    """Yield the visible lines. A table gives a line for each row, and the tree is changed."""
    _prepare(tree, between_cells)
    depth = 0
    for line in Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text().split("\n"):
        depth += line.count(_QUOTE) - line.count(_UNQUOTE)
        _, mark, heading = line.partition(_HEADING)
        if mark:
            yield Line(heading[1:].strip(), int(heading[0]), depth > 0)
        elif _QUOTE not in line and _UNQUOTE not in line:
            yield Line(line.rstrip(), 0, depth > 0)


def _prepare(tree: html.HtmlElement, between_cells: str) -> None:
    for one in tree.iterdescendants(etree.Element):
        # What is hidden "until-found" is a folded answer, which a reader opens.
        is_hidden = one.get("hidden", "until-found") != "until-found"
        if is_hidden or _HIDDEN.search(one.get("style", "")):
            one.tag = "script"
        one.attrib.pop("style", None)
    etree.strip_elements(
        tree, "script", "style", "title", "template", "del", "s", "strike", with_tail=False
    )
    level = [tree]
    for _ in range(_DEEPEST):
        level = [child for one in level for child in one]
    for one in level:
        _flatten(one, " ".join(one.itertext()))
    # Otherwise $5 with a footnote would read as $51.
    for one in tree.iter("sup"):
        one.text = ("^" if one.text_content()[:1].isdigit() else "") + (one.text or "")
    for table in tree.iter("table"):
        _repeat_merged_cells(table)
    for one in list(tree.iter(*_HEADINGS, "blockquote", "table", "tr", "td", "th")):
        if one.tag in _HEADINGS:
            for gap in one.iter("br"):
                gap.text = " "
            _flatten(one, f"{_HEADING}{one.tag[1]}{' '.join(one.text_content().split())}")
        elif one.tag == "blockquote":
            one.addprevious(html.fromstring(f"<div>{_QUOTE}</div>"))
            one.append(html.fromstring(f"<div>{_UNQUOTE}</div>"))
        elif one.tag in ("td", "th"):
            if len(one) == 1 and one[0].tag == "p":
                one[0].tag = "span"
            one.tag, one.tail = "span", between_cells if one.getnext() is not None else one.tail
        else:
            one.tag = "div"


def _repeat_merged_cells(table: html.HtmlElement) -> None:
    """Give each row the cells that reach into it from above, so that its line is whole."""
    reaching: dict[int, tuple[int, str]] = {}
    for row in table.xpath("tr | */tr"):
        for place, (_, text) in sorted(reaching.items()):
            row.insert(place, cell := html.Element("td"))
            cell.text = text
        reaching = {place: (left - 1, text) for place, (left, text) in reaching.items() if left > 1}
        for place, cell in enumerate(row[:_WIDEST]):
            if (
                re.fullmatch(r"[2-9]|[1-9]\d", span := cell.get("rowspan", ""))
                and len(text := cell.text_content()) <= _LONGEST_CELL
            ):
                reaching[place] = int(span) - 1, text


def _flatten(element: html.HtmlElement, text: str) -> None:
    element.clear(keep_tail=True)
    element.text = text
