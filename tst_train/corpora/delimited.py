"""CSV and TSV: find the header and the delimiter, then read the cells."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cluster.errors import UserError
from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.tables import Columns, Row, RowError, is_header, read_table, to_rows
from tst_train.corpora.text import LONGEST, opened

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


def find_layout(head: str, columns: Columns) -> Layout | None:
    """The first that names a speaker column and a text column."""
    return next((layout for layout in layouts(head) if is_header(layout.header, columns)), None)


def read_delimited(
    path: Place, layout: Layout, columns: Columns, oddities: Counter[str]
) -> Iterator[Dialogue]:
    """A space after a delimiter is part of the text, unless the header has one after each."""
    csv.field_size_limit(LONGEST)

    def rows() -> Iterator[Row]:
        with opened(path) as text:
            lines = text.lines()
            top = next(islice(lines, layout.skip, None))
            spaced = top.count(layout.delimiter) == top.count(f"{layout.delimiter} ")
            reader = csv.reader(
                lines, delimiter=layout.delimiter, skipinitialspace=spaced, strict=True
            )
            ended = text.line
            try:
                for row in to_rows(
                    layout.header, ((text.line, cells) for cells in reader), columns
                ):
                    yield row
                    ended = text.line
            except csv.Error as error:
                text.line = ended + 1
                raise ValueError(
                    f'a quotation mark is out of place ({error}); write "a ""quoted"" word" like so'
                ) from error

    try:
        yield from read_table(rows, oddities)
    except RowError as error:
        raise UserError(f"{path}, line {error.number}: {error}") from error
