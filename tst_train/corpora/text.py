"""Open a text file, within limits, so that whatever goes wrong is reported with its place."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

from cluster.errors import UserError
from cluster.places import Place

LONGEST = 1 << 26
"""Characters in a line, a cell or a JSON record. A chat of 10,000 lines has about 2 million."""
_INFLATION = 200
"""Real text unpacks to under 20 times its size."""
_CHUNK = 1 << 16


def check_inflation(packed: int, unpacked: int) -> None:
    """Refuse a file that unpacks beyond anything real."""
    if unpacked > max(LONGEST, packed * _INFLATION):
        raise ValueError(f"it unpacks to over {_INFLATION} times its size; unpack it yourself")


class _Unpacking(gzip.GzipFile):
    def read1(self, size: int = -1) -> bytes:
        packed: Any = self.fileobj
        check_inflation(packed.tell(), self.tell())
        return super().read1(size)


class Text:
    """A UTF-8 file that knows how far it has been read. `head` is a look at its start."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self.line = self.record = 0
        self.head = file.read(_CHUNK)

    def chunks(self) -> Iterator[str]:
        """The file in pieces, whatever its lines."""
        return chain([self.head], iter(lambda: self._file.read(_CHUNK * 32), ""))

    def lines(self) -> Iterator[str]:
        """The file's lines, with their ends."""
        rest = iter(lambda: self._file.readline(LONGEST), "")
        for text in chain(io.StringIO(self.head + next(rest, ""), newline="\n"), rest):
            self.line += 1
            if len(text) >= LONGEST:
                raise ValueError(f"the line has over {LONGEST:,} characters")
            yield text.removeprefix("\ufeff")  # files joined with `cat` keep their marks

    def where(self) -> str:
        """The record and the line, as far as they are known."""
        parts = {"record": self.record, "line": self.line}
        return "".join(f", {name} {number}" for name, number in parts.items() if number)


@contextmanager
def opened(path: Place, *, keep_returns: bool = False) -> Iterator[Text]:
    """A `ValueError` in the block becomes one line that names the file and the place.

    With `keep_returns`, only a line feed ends a line, in a file that has any.
    """
    text = None
    try:
        with path.open() as raw:
            plain: Any = _Unpacking(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            newline = "\n" if keep_returns and b"\n" in plain.peek(_CHUNK) else None
            yield (text := Text(io.TextIOWrapper(plain, "utf-8-sig", newline=newline)))
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.start + 20]
        raise UserError(f"{path}: not UTF-8 near {near!r}; save it as UTF-8") from error
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{path}{text.where() if text else ''}: {error}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
