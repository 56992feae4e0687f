"""The files that a command line names, standard input and output among them."""

import codecs
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from cluster.errors import UserError
from cluster.places import Place, place


class _Piped(Place):
    """A copy of what came down a pipe, which could be read only once."""

    def __str__(self) -> str:
        return "stdin"


def _is_stream(name: str) -> bool:
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)


@contextmanager
def named_files(names: Sequence[str], but_not: str | None = None) -> Iterator[list[Place]]:
    """The files that `names` stand for. `but_not`, the output, must not be among them."""
    from tst_train.corpora.read import find_files

    with ExitStack() as stack:

        def copied(name: str) -> Place:
            source = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            start = source.read(4)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rltst-"))
            path = Path(folder, "stdin.parquet" if start == b"PAR1" else "stdin")
            with path.open("wb") as copy:
                copy.write(start)
                shutil.copyfileobj(source, copy)
            return _Piped(str(path))

        files = find_files(copied(n) if n == "-" or _is_stream(n) else n for n in names)
        if but_not and os.path.realpath(place(but_not).uri) in {
            os.path.realpath(f.uri) for f in files
        }:
            raise UserError(f"{but_not} is also an input; choose another --out")
        yield files


@contextmanager
def output(name: str | None, *, marked: bool) -> Iterator[BinaryIO]:
    """Stdout, or a file that replaces an earlier one only once it is whole.

    A `marked` file begins with a byte-order mark.
    """
    if name is None or name in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
    elif _is_stream(name):
        with open(name, "wb") as sink:
            yield sink
    elif place(name).is_folder():
        raise UserError(f"{name} is a folder; --out names the file to write")
    else:
        with place(name).writing() as scratch, scratch.open("wb") as sink:
            sink.write(codecs.BOM_UTF8 * marked)
            yield sink
