"""The report as one HTML page that needs no other file."""

import base64
from html import escape

from ancinet.evaluation.tables import Table

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a }
h2 { margin: 2.5rem 0 0.2rem } img { max-width: 100% } section { overflow-x: auto }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; font-size: 0.92rem }
th { border-bottom: 2px solid #1a1a1a } td { border-bottom: 1px solid #ddd }
th, td { padding: 0.2rem 0.8rem; text-align: right } th:first-child, td:first-child, .text * { text-align: left }
"""


def table_html(table: Table, is_text: bool = False) -> str:
    """A table whose cells are aligned as numbers, or with `is_text` to the left."""

    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    rows = [row(table.header, "th"), *(row(cells, "td") for cells in table.rows)]
    opening = "<table class=text>" if is_text else "<table>"
    notes = [f"<p>{escape(note)}</p>" for note in table.notes]
    return "\n".join([opening, *rows, "</table>", *notes])


def section_html(title: str, caption: str, picture: bytes | None, *tables: str) -> str:
    """A section, with a PNG `picture` embedded. `tables` come from `table_html`."""
    image = ""
    if picture:
        encoded = base64.b64encode(picture).decode()
        image = f'<img alt="{escape(title)}" src="data:image/png;base64,{encoded}">'
    return f"<section><h2>{escape(title)}</h2>\n<p>{escape(caption)}</p>\n{image}\n{''.join(tables)}</section>"


def page_html(introduction: str, sections: list[str]) -> str:
    """The whole page. `sections` come from `section_html`."""
    head = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>AnciNet, reproduced</title>'
    opening = f"<style>{STYLE}</style><h1>AnciNet, reproduced</h1><p>{escape(introduction)}</p>"
    return "\n".join([head, opening, *sections, "</html>\n"])
