"""Rewrites the generated tables in a Markdown page."""

import re
from dataclasses import replace
from pathlib import Path

from clogcd.reporting.tables import Table
from clogcd.utils.errors import InputError, format_names
from clogcd.utils.io import write_text

TABLE_BLOCK = re.compile(r"(?P<start><!-- table (?P<name>\S+) -->\n).*?(?P<end><!-- end -->)", re.DOTALL)


def update_page(page: Path, tables: dict[str, Table]) -> None:
    """Replaces the text between `<!-- table NAME -->` and `<!-- end -->` in `page`, for each name in `tables`.

    Raises:
        InputError: If `page` is not UTF-8, has an unclosed block, or has no block for any of `tables`.
    """
    try:
        text = page.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{page} is not UTF-8 text.") from None
    blocks = list(TABLE_BLOCK.finditer(text))
    if len(blocks) != text.count("<!-- table "):
        raise InputError(f"In {page}, each line `<!-- table NAME -->` needs an `<!-- end -->` of its own.")
    if not any(block["name"] in tables for block in blocks):
        raise InputError(f"{page} has no line `<!-- table NAME -->` for any of {format_names(tables)}.")

    def format_block(block: re.Match[str]) -> str:
        if block["name"] not in tables:
            return block[0]
        return f"{block['start']}{_format_measured_rows(tables[block['name']])}{block['end']}"

    write_text(page, TABLE_BLOCK.sub(format_block, text))


def _format_measured_rows(table: Table) -> str:
    """Returns `table` as Markdown without the rows that were not run, and with a note that counts them."""
    if "Seeds" not in table.header:
        return table.format_markdown()
    seeds_index = table.header.index("Seeds")
    missing = []
    for dataset in dict.fromkeys(row[0] for row in table.rows):
        seed_counts = [row[seeds_index] for row in table.rows if row[0] == dataset]
        if "" in seed_counts:
            missing.append(f"{seed_counts.count('')} rows of {dataset}" if any(seed_counts) else dataset)
    notes = [f"Not run: {', '.join(missing)}."] if missing else []
    rows = [row for row in table.rows if row[seeds_index]]
    return replace(table, rows=rows, notes=[*table.notes, *notes]).format_markdown() if rows else f"{notes[0]}\n"
