"""Tables as Word and Excel files, ruled as journals set them. Users' text stays text."""

import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from jointsurv.errors import DataError

# A row of cells, each its text, its number if it is one, and the decimals that the text shows.
Row = Sequence[tuple[str, float | None, int]]
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
LONGEST_CELL = 32_767
WORD_SIZE, EXCEL_SIZE = (2_000, 63), (1_048_000, 16_384)
PORTRAIT_CHARACTERS = 105


def _check(rows: Sequence[Row], texts: Sequence[str], program: str, most: tuple[int, int]) -> None:
    if len(rows) > most[0] or not 0 < len(rows[0]) <= most[1]:
        raise DataError(
            f"A table for {program} takes up to {most[0]:,} rows and 1 to {most[1]:,} columns, and "
            f"this one has {len(rows):,} and {len(rows[0]):,}. Write it as .csv."
        )
    for text in itertools.chain(texts, (cell[0] for row in rows for cell in row)):
        if NOT_XML.search(text) or len(text) > LONGEST_CELL:
            raise DataError(
                f"{program} cannot hold the text {text[:60]!r}, which has a control character or "
                f"is over {LONGEST_CELL:,} characters long. Change it, or write the table as .csv."
            )


def _spans(header: Sequence[Row]) -> Iterator[tuple[int, int, int]]:
    """The row, and the first and last column, of each heading that covers several columns."""
    for depth in range(len(header) - 1):
        paths = [[row[j][0] for row in header[: depth + 1]] for j in range(len(header[0]))]
        for path, run in itertools.groupby(range(len(paths)), paths.__getitem__):
            first, *rest = run
            if rest and path[-1].strip():
                yield depth, first, rest[-1]


def _widths(rows: Sequence[Row], most: int) -> list[int]:
    """Each column's, in characters. The first row is in bold, which takes more room."""
    return [
        min(most, max([len(heading[0]) * 5 // 4, *(len(cell[0]) for cell in cells)])) + 5
        for heading, *cells in zip(*rows, strict=True)
    ]


def word_table(
    header: Sequence[Row], body: Sequence[Row], right: Sequence[bool], caption: str, note: str
) -> bytes:
    """A document of one table, whose heading repeats on each page."""
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH as ALIGN
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Inches, Pt

    rows = [*header, *body]
    _check(rows, [caption, note], "Word", WORD_SIZE)
    document: Any = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    style, page = document.styles["Normal"], document.sections[0]
    style.font.name, style.font.size = "Times New Roman", Pt(10)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(2)
    style.paragraph_format.line_spacing = 1
    page.left_margin = page.right_margin = Inches(1)
    widths = _widths(rows[len(header) - 1 :], 40)
    if sum(widths) > PORTRAIT_CHARACTERS:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    unit = min(Pt(6.5), (page.page_width - Inches(2)) // sum(widths))
    if caption:
        document.add_paragraph().add_run(caption).bold = True
        document.paragraphs[-1].paragraph_format.keep_with_next = True
    table = document.add_table(0, len(right))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = unit * width
    cells = [table.add_row().cells for _ in rows]
    spans = list(_spans(header))
    covered = {(i, j) for i, first, last in spans for j in range(first + 1, last + 1)}
    for i, j in itertools.product(range(len(rows)), range(len(right))):
        if (i, j) not in covered:
            paragraph = cells[i][j].paragraphs[0]
            paragraph.add_run(rows[i][j][0]).bold = i < len(header)
            paragraph.alignment = ALIGN.RIGHT if right[j] else ALIGN.LEFT
    for i, side in ((0, "top"), (len(header) - 1, "bottom"), (len(rows) - 1, "bottom")):
        for cell in cells[i]:
            properties = cell._tc.get_or_add_tcPr()
            if properties.find(qn("w:tcBorders")) is None:
                properties.append(OxmlElement("w:tcBorders"))
            borders, line = properties.find(qn("w:tcBorders")), {"w:val": "single", "w:sz": "6"}
            if borders.find(qn(f"w:{side}")) is None:
                borders.append(OxmlElement(f"w:{side}", {qn(k): v for k, v in line.items()}))
    for i, first, last in spans:
        cells[i][first].merge(cells[i][last]).paragraphs[0].alignment = ALIGN.CENTER
    for row in table.rows[: len(header)]:
        row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    document.add_paragraph().add_run(note).font.size = Pt(9)
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def excel_table(
    header: Sequence[Row], body: Sequence[Row], right: Sequence[bool], caption: str, note: str
) -> bytes:
    """A workbook of one sheet. Numbers keep every digit, and no cell is a formula."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Border, Font, Side
    from openpyxl.utils import get_column_letter

    rows = [*header, *body]
    _check(rows, [caption, note], "Excel", EXCEL_SIZE)
    book, top, line = Workbook(), 1 + bool(caption), Side("thin")
    sheet: Any = book.active
    sheet.title, book.properties.creator = "Table", None
    bold, sides = Font(name="Calibri", size=11, bold=True), [Alignment("left"), Alignment("right")]

    def write(row: int, column: int, text: str) -> Any:
        # Excel reads _x0041_ as the letter A, unless its underscore is itself so written.
        cell = sheet.cell(row, column, re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text) or None)
        if text:
            # The type stops a formula now, and the prefix stops one when the cell is edited.
            cell.data_type, cell.quotePrefix = "s", True
        return cell

    for i, j in itertools.product(range(len(rows)), range(len(right))):
        text, value, places = rows[i][j]
        if value is None or not math.isfinite(value):
            cell = write(top + i, j + 1, text)
        else:
            cell = sheet.cell(top + i, j + 1, value)
            cell.number_format = "0.0E+00" if text[0] == "<" else f"0.{'0' * places}".rstrip(".")
        cell.alignment = sides[right[j]]
        if i < len(header):
            cell.font = bold
        if i in (0, len(header) - 1, len(rows) - 1):
            below = i in (len(header) - 1, len(rows) - 1)
            cell.border = Border(top=None if i else line, bottom=line if below else None)
    for i, first, last in _spans(header):
        sheet.merge_cells(None, top + i, first + 1, top + i, last + 1)
        sheet.cell(top + i, first + 1).alignment = Alignment("center")
    for j, width in enumerate(_widths(rows[len(header) - 1 :], 60), start=1):
        sheet.column_dimensions[get_column_letter(j)].width = max(width, 9)
    if caption:
        write(1, 1, caption).font = bold
    if note:
        write(top + len(rows), 1, note)
    sheet.sheet_properties.pageSetUpPr.fitToPage, sheet.page_setup.fitToHeight = True, 0
    sheet.freeze_panes = f"A{top + len(header)}"
    book.save(stream := io.BytesIO())
    return stream.getvalue()
