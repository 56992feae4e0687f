"""CSV and TSV: find the header and the delimiter, then read the cells."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cluster.errors import UserError
from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.tables import MESSAGE, Columns, Row, RowError, is_header, read_table, to_rows
from tst_train.corpora.text import LONGEST, Text, opened

_TITLE_LINES = 30


class Layout(NamedTuple):
    """Where a table starts and how it is written."""

    skip: int
    delimiter: str
    header: list[str]


def layouts(head: str) -> Iterator[Layout]:
    """Each way to take one of the first lines for a header."""
    lines = head.replace("\r\n", "\n").replace("\r", "\n").split("\n")[:_TITLE_LINES]
    for skip, line in enumerate(lines):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                yield Layout(
                    skip,
                    delimiter,
                    next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)),
                )


def find_layout(head: str, columns: Columns, needed: Sequence[str] = MESSAGE) -> Layout | None:
    """The first that names a column for each of the `needed` roles."""
    return next(
        (found for found in layouts(head) if is_header(found.header, columns, needed)), None
    )


def cells(text: Text, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header, and its last line.

    A space after a delimiter is part of the text, unless the header has one after each.
    """
    csv.field_size_limit(LONGEST)
    lines = text.lines()
    top = next(islice(lines, layout.skip, None))
    spaced = top.count(layout.delimiter) == top.count(f"{layout.delimiter} ")
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=spaced, strict=True)
    return _numbered(reader, text)


def _numbered(rows: Iterator[list[str]], text: Text) -> Iterator[tuple[int, list[str]]]:
    ended = text.line
    try:
        for row in rows:
            yield (ended := text.line), row
    except csv.Error as error:
        text.line = ended + 1
        raise ValueError(
            f'a quotation mark is out of place ({error}); write "a ""quoted"" word" like so'
        ) from error


def read_delimited(
    path: Place, layout: Layout, columns: Columns, oddities: Counter[str]
) -> Iterator[Dialogue]:
    """The dialogues of a table with a row for each message."""

    def rows() -> Iterator[Row]:
        with opened(path) as text:
            yield from to_rows(layout.header, cells(text, layout), columns)

    try:
        yield from read_table(rows, oddities)
    except RowError as error:
        raise UserError(f"{path}, line {error.number}: {error}") from error
