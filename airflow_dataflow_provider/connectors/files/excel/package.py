"""The fixed parts of an .xlsx file with one sheet."""

from __future__ import annotations

import enum
import html

import polars as pl

SHEET_PART = "xl/worksheets/sheet1.xml"
SHEET_END = "</sheetData></worksheet>"

_HEAD = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_FIRST_CUSTOM_FORMAT = 164


class Style(enum.Enum):
    GENERAL, DATE, DATETIME, TIME, DURATION = range(5)


_FORMATS = ("yyyy\\-mm\\-dd", "yyyy\\-mm\\-dd\\ hh:mm:ss", "hh:mm:ss", "[h]:mm:ss")


def sheet_start(schema: pl.Schema) -> str:
    """Columns are wide enough for their names and for dates, which would otherwise show as ####."""
    widths = [max(min(len(name) + 2, 50), 20 if dtype == pl.Datetime else 12) for name, dtype in schema.items()]
    columns = "".join(f'<col min="{n}" max="{n}" width="{w}" customWidth="1"/>' for n, w in enumerate(widths, 1))
    return f"{_HEAD}<worksheet {_MAIN}>{f'<cols>{columns}</cols>' if columns else ''}<sheetData>"


def other_parts(sheet: str) -> dict[str, str]:
    formats = dict(enumerate(_FORMATS, _FIRST_CUSTOM_FORMAT))
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
        f'<Override PartName="/{SHEET_PART}" ContentType="{_TYPE}.worksheet+xml"/>'
        f'<Override PartName="/xl/styles.xml" ContentType="{_TYPE}.styles+xml"/></Types>',
        "_rels/.rels": _links(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": _links(worksheet="worksheets/sheet1.xml", styles="styles.xml"),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><sheets>'
        f'<sheet name="{html.escape(sheet)}" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/styles.xml": f"<styleSheet {_MAIN}>"
        + _list("numFmts", *(f'<numFmt numFmtId="{key}" formatCode="{code}"/>' for key, code in formats.items()))
        + _list("fonts", '<font><sz val="11"/><name val="Calibri"/></font>')
        + _list("fills", *(f'<fill><patternFill patternType="{each}"/></fill>' for each in ("none", "gray125")))
        + _list("borders", "<border><left/><right/><top/><bottom/><diagonal/></border>")
        + _list("cellStyleXfs", '<xf numFmtId="0" fontId="0" fillId="0" borderId="0"/>')
        + _list("cellXfs", *map(_cell_format, (0, *formats)))
        + _list("cellStyles", '<cellStyle name="Normal" xfId="0" builtinId="0"/>')
        + "</styleSheet>",
    }
    return {name: _HEAD + xml for name, xml in parts.items()}


def _cell_format(number_format: int) -> str:
    return f'<xf numFmtId="{number_format}" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>'


def _list(tag: str, *items: str) -> str:
    return f'<{tag} count="{len(items)}">{"".join(items)}</{tag}>'


def _links(**targets: str) -> str:
    links = (
        f'<Relationship Id="rId{number}" Type="{_LINKS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(links)}</Relationships>'
