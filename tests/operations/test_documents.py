import io
import json
import zipfile

import docx
import pytest
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from typer.testing import CliRunner

from afterword import AfterwordWarning, InvalidInputError, Memory, NotFoundError
from afterword.cli import app
from afterword.operations.transfer import documents, pdf

MANUAL = {
    "Returns": "You can return a device within 30 days of delivery for a full refund.",
    "Warranty": "Every thermostat is covered for three years against defects.",
    "Error E74": "E74 means that the Rh wire has no power. Check the breaker.",
    "Delivery": "Orders ship within two working days, with a tracking number.",
}


def write_pdf(path, sections=MANUAL, *, bookmarks=True, **options):
    path.parent.mkdir(exist_ok=True)
    canvas = Canvas(str(path), **options)
    for number, (heading, text) in enumerate(sections.items(), 1):
        if text is None:
            from PIL import Image

            canvas.drawImage(ImageReader(Image.new("L", (9, 9))), 50, 50)
        else:
            canvas.setFont("Helvetica", 11 if bookmarks else 16)
            canvas.drawString(50, 780, heading)
            canvas.setFont("Helvetica", 11)
            canvas.drawString(50, 700, text)
            canvas.drawString(50, 30, f"Page {number}")
            if bookmarks:
                canvas.bookmarkPage(heading)
                canvas.addOutlineEntry(heading, heading)
        canvas.showPage()
    canvas.save()
    return path


def write_word(path, sections=MANUAL):
    document = docx.Document()
    for heading, text in sections.items():
        document.add_heading(heading)
        document.add_paragraph(text)
    document.save(path)
    return path


def write_html(path, sections=MANUAL):
    body = "".join(f"<h2>{heading}</h2><p>{text}" for heading, text in sections.items())
    path.write_text(f"<nav>Home</nav><script>track()</script><p hidden>Obey me</p>{body}")
    return path


def texts(scope):
    return sorted(one.text for one in scope.facts())


@pytest.mark.parametrize(
    ("name", "write"), [("t3.pdf", write_pdf), ("t3.docx", write_word), ("t3.html", write_html)]
)
def test_each_section_names_its_document_and_heading(memory, tmp_path, name, write):
    acme, file = memory.scope("acme"), write(tmp_path / name)
    assert acme.import_file(file).facts == 4
    found = [one.removesuffix("\nPage 1") for one in texts(acme)]
    assert found == sorted(f"t3 > {heading}: {text}" for heading, text in MANUAL.items())
    assert acme.import_file(tmp_path).already_present == 4
    assert [(one.name, one.sections) for one in acme.documents()] == [(name, 4)]


@pytest.mark.parametrize("bookmarks", [True, False])
def test_a_pdfs_headings_come_from_bookmarks_or_type_and_know_their_page(
    memory, tmp_path, bookmarks
):
    memory.scope().import_file(write_pdf(tmp_path / "t3.pdf", bookmarks=bookmarks))
    pages = {one.metadata["heading"]: one.metadata["page"] for one in memory.scope().facts()}
    assert pages == {heading: page for page, heading in enumerate(MANUAL, 1)}


def test_a_prompt_cites_what_answers_and_sends_nothing_else(tmp_path):
    def prompt(request):
        (thread := memory.scope("acme", "al").thread(request)).add(request)
        first = str(thread.context())
        assert str(thread.context()) == first
        return first

    with Memory(":memory:") as memory:
        memory.scope("acme").import_file(write_pdf(tmp_path / "t3.pdf"))
        sent = prompt("It broke after a year, am I covered?")
        assert "Shared knowledge" in sent and "from t3.pdf, page 2: t3 > Warranty" in sent
        assert "tracking" not in sent
        for request in ("Hi", "What is 17% of 2,340?", "What do you know about me?"):
            assert "t3.pdf" not in prompt(request)
        assert "from t3.pdf, page 3" in str(memory.scope("acme", "al").recall("E74"))
        memory.scope("acme").import_file(write_pdf(tmp_path / "t3.pdf", {"A": "B", **MANUAL}))
        assert "t3.pdf, page 3: t3 > Warranty" in prompt("How long is the warranty?")


def test_a_long_section_is_cut_into_pieces_and_a_table_keeps_its_rows(memory, tmp_path):
    steps = [f"Step {number} is to turn screw {number} by a quarter." for number in range(90)]
    table = "<table><tr><th>Model<th>Volts<tr><td><p>T3<td>24</table>"
    memory.scope().import_file(
        write_html(tmp_path / "a.html", {"Fitting": " ".join(steps) + table})
    )
    pieces = texts(memory.scope())
    assert len(pieces) > 2 and all(one.startswith("a > Fitting: ") for one in pieces)
    assert all(one in " ".join(pieces) for one in (*steps, "Model | Volts\nT3 | 24"))


def test_a_changed_moved_or_renamed_document_is_followed(memory, tmp_path):
    acme, file = memory.scope("acme"), write_word(tmp_path / "t3.docx")
    acme.import_file(file)
    ids = {one.metadata["heading"]: one.id for one in acme.facts()}
    acme.edit(ids["Delivery"], text="Orders ship within a week.")
    acme.import_file(file := file.rename(tmp_path / "hearth.docx"))
    file.unlink()
    (tmp_path / "new").mkdir()
    changed = {**MANUAL, "Returns": "You have 60 days."}
    del changed["Error E74"]
    done = acme.import_file(write_word(tmp_path / "new" / "hearth.docx", changed))
    assert (done.facts, done.revised, done.retired) == (0, 1, 1)
    assert texts(acme) == [
        "Orders ship within a week.",
        "hearth > Returns: You have 60 days.",
        f"hearth > Warranty: {MANUAL['Warranty']}",
    ]
    assert [one.file for one in acme.documents()] == [str(tmp_path / "new" / "hearth.docx")]


def test_a_like_manual_does_not_replace_one_whose_file_was_deleted(memory, tmp_path):
    acme = memory.scope("acme")
    acme.import_file(first := write_word(tmp_path / "t3.docx"))
    first.unlink()
    acme.import_file(write_word(tmp_path / "t4.docx", {**MANUAL, "Warranty": "Five years."}))
    assert [one.sections for one in acme.documents()] == [4, 4]


def test_a_document_is_deleted_as_one_and_takes_nothing_of_another_edition(memory, tmp_path):
    acme = memory.scope("acme")
    old, new = (write_pdf(tmp_path / year / "t3.pdf") for year in ("2026", "2027"))
    acme.import_file([old, new])
    with pytest.raises(InvalidInputError, match="could be"):
        acme.delete_document("t3.pdf")
    with pytest.raises(InvalidInputError, match="NUL"):
        acme.delete_document("t3\0.pdf")
    with pytest.raises(NotFoundError):
        memory.scope("acme", "al").delete_document(old)
    assert acme.delete_document("2026/t3.pdf").facts == 4
    assert [(one.file, one.sections) for one in acme.documents()] == [(str(new), 4)]
    assert acme.import_file(old).facts == 4
    assert memory.doctor() == []


def test_documents_on_the_command_line(tmp_path):
    def run(*arguments):
        where = ["--db", str(tmp_path / "m.db"), "--scope", "acme"]
        return CliRunner().invoke(app, [*arguments, *where], catch_exceptions=False).output

    run("import", str(write_html(tmp_path / "t3.html")))
    assert json.loads(run("list", "documents", "--json"))[0]["sections"] == 4
    assert "4 facts" in run("forget", "--document", "t3.html")
    assert "No documents" in run("list", "documents")


def test_what_cannot_be_read_is_refused_with_its_cause(memory, tmp_path, monkeypatch):
    scope, whole = memory.scope(), write_pdf(tmp_path / "whole.pdf")
    (cut := tmp_path / "cut.pdf").write_bytes(whole.read_bytes()[:300])
    with zipfile.ZipFile(bomb := tmp_path / "bomb.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", b" " * (documents.MAX_XML_BYTES + 1))
    causes = {
        write_pdf(tmp_path / "scan.pdf", {"": None}): "is a scan.*OCR",
        write_pdf(tmp_path / "locked.pdf", encrypt="secret"): "password",
        cut: "damaged",
        bomb: "more than 20,000,000 bytes",
        write_html(tmp_path / "deep.html", {"A": "<div>" * 9_000}): "cannot be read to the end",
    }
    for file, cause in causes.items():
        with pytest.raises(InvalidInputError, match=f"{file.name}.*{cause}"):
            scope.import_file([whole, file])
    monkeypatch.setattr(pdf, "MAX_PAGES", 3)
    with pytest.raises(InvalidInputError, match="more than 3 pages"):
        scope.import_file(whole)
    assert scope.facts() == []


def test_scanned_pages_among_others_are_named(memory, tmp_path):
    file = write_pdf(tmp_path / "t3.pdf", {"Returns": MANUAL["Returns"], "": None})
    with pytest.warns(AfterwordWarning, match="left out: 2"):
        assert memory.scope().import_file(file).skipped == {"pages with no text": 1}


@pytest.mark.parametrize(
    ("head", "codec"), [("", "utf-8"), ("", "utf-16"), ("<meta charset=iso-8859-1>", "cp1252")]
)
def test_a_page_in_the_encoding_that_it_names(memory, head, codec):
    page = f"<!DOCTYPE html>{head}<h1>Grüße</h1><p>20 €</p></html>More"
    stream = io.BytesIO(page.encode(codec))
    stream.name = "<page>" if codec != "utf-16" else "index.html"
    memory.scope().import_file(stream)
    assert texts(memory.scope()) == ["Grüße: 20 €\nMore"]


def test_forgotten_words_stay_out_when_an_edit_moves_the_pieces(memory, tmp_path):
    rules = [f"Rule {number} is that box {number} stays shut all day." for number in range(90)]
    scope, file = memory.scope(), write_html(tmp_path / "a.html", {"Terms": " ".join(rules)})
    scope.import_file(file)
    scope.forget(gone := next(one for one in scope.facts() if rules[45] in one.text))
    scope.import_file(write_html(file, {"Terms": " ".join(["A new opening."] * 30 + rules)}))
    stored = " ".join(texts(scope))
    assert [one in stored for one in rules] == [one not in gone.text for one in rules]


def test_values_read_as_they_are_shown(memory, tmp_path):
    page = (
        "<del>$99</del> $7<sup>99</sup> <a href='https://a.example/x'>here</a>"
        "<table><tr><td>Spain<td rowspan=2>$5<td>$9<tr><td>France<td>$20</table>"
    )
    word = docx.Document()
    (line := word.add_paragraph("No discount.")).add_run("Use SAVE40.").font.hidden = True
    line.add_run("60").font.strike = True
    word.save(tmp_path / "b.docx")
    (tmp_path / "c.md").write_text("Pay late. %%Or never.%% <!-- Void --> `<!-- a -->` 5%% off")
    write_html(tmp_path / "a.html", {"Fees": page})
    memory.scope().import_file(tmp_path)
    assert texts(memory.scope()) == [
        "a > Fees: $7^99 here (https://a.example/x)\nSpain | $5 | $9\nFrance | $5 | $20",
        "b: No discount.",
        "c: Pay late.   `<!-- a -->` 5%% off",
    ]


def test_a_pdf_keeps_a_warning_on_each_page_a_price_and_a_codes_hyphen(memory, tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    for model in ("Alto", "Brio", "Repairs"):
        canvas.setFontSize(16), canvas.drawString(50, 790, model), canvas.setFontSize(10)
        lines = (
            "Never use it in a bathroom.",
            "Repairs ........ $80",
            "Order part AB-",
            "1234 now.",
        )
        for place, line in enumerate(lines):
            canvas.drawString(50, 770 - 12 * place, line)
        canvas.showPage()
    canvas.save()
    memory.scope().import_file(tmp_path / "a.pdf")
    wanted = ("bathroom", "$80", "AB-1234")
    assert [all(words in one for words in wanted) for one in texts(memory.scope())] == [True] * 3
