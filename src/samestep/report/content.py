"""The paper as data. Every string in it is plain text, in the PDF as in the HTML page."""

from __future__ import annotations

from dataclasses import dataclass

LONG_TABLE = 30
"""A table with more rows than this may run over pages."""
MOST_ROWS = 400


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1
    kind: str = "heading"


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""
    kind: str = "paragraph"


@dataclass(frozen=True)
class Code:
    text: str
    kind: str = "code"


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    align: str
    """One letter a column: `l`eft, `r`ight, or `w` for text that wraps."""
    rows: list[list[str]]
    kind: str = "table"


@dataclass(frozen=True)
class Figure:
    name: str
    """Its files are figures/NAME.svg and figures/NAME.png."""
    caption: str
    kind: str = "figure"


Block = Heading | Paragraph | Code | Table | Figure
Figures = dict[str, list[Figure]]


@dataclass(frozen=True)
class Paper:
    title: str
    subtitle: str
    abstract: str
    blocks: list[Block]


def table(
    caption: str, columns: dict[str, str], rows: list[list[object]], keys: int = 0
) -> list[Block]:
    """A table without its empty columns. The first `keys` columns show only changes."""
    keys = keys if len(rows) <= LONG_TABLE else 0
    if len(rows) > MOST_ROWS:
        caption += (
            f" These are the first {MOST_ROWS} of {len(rows):,} rows; the CSV files have all."
        )
        rows = rows[:MOST_ROWS]
    texts = [["" if field is None else str(field) for field in row] for row in rows]
    shown = [
        [
            "" if number and at < keys and row[: at + 1] == texts[number - 1][: at + 1] else field
            for at, field in enumerate(row)
        ]
        for number, row in enumerate(texts)
    ]
    used = [at for at in range(len(columns)) if any(row[at] for row in shown)]
    header, align = list(columns), list(columns.values())
    body = [[row[at] for at in used] for row in shown]
    made = Table(caption, [header[at] for at in used], "".join(align[at] for at in used), body)
    return [made] if rows else []
