"""Find corpus files, tell their format, and stream their dialogues."""

import gzip
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from cluster.errors import UserError
from cluster.places import Place, place
from tst_train.corpora import chat_logs, json_formats
from tst_train.corpora.chat_logs import ALL_CUTS, Cut
from tst_train.corpora.dialogue import Dialogue, Summary

_CORPUS_NAME = re.compile(r"[^._].*\.(jsonl?|ndjson|parquet|raw\.txt|log|cand-\d+)(\.gz)?", re.I)
_OUCHI_NAME = re.compile(r".*\.cand-\d+(\.gz)?")
_CHUNK = 1 << 16


def find_files(patterns: Iterable[str | Path | Place]) -> list[Place]:
    """Expand files, folders and globs, in order, each file once."""
    found: dict[str, Place] = {}
    for pattern in map(place, patterns):
        if pattern.exists():
            matches = [pattern]
        else:
            matches = [p for p in pattern.matches() if not p.name.endswith(".annotation.txt")]
        if not matches:
            raise UserError(f"{pattern}: no such file or folder")
        files = [f for match in matches for f in (_inside(match) if match.is_folder() else [match])]
        if not files:
            raise UserError(
                f"{pattern}: holds no .json, .jsonl, .raw.txt, .cand-2 or .parquet file"
            )
        for file in files:
            found.setdefault(os.path.realpath(file.uri), file)
    return list(found.values())


def annotation_of(log: Place) -> Place | None:
    """The reply-to links that lie beside an IRC log, if any."""
    stem, found, _ = log.name.rpartition(".raw.txt")
    annotation = log.beside(f"{stem}.annotation.txt")
    return annotation if found and annotation.exists() else None


def read(
    files: Iterable[Path | Place],
    summary: Summary | None = None,
    cuts: Sequence[Cut] | None = ALL_CUTS,
) -> Iterator[Dialogue]:
    """Stream the dialogues of `files`. With `cuts=None` an IRC log is one dialogue, as typed."""
    summary = summary or Summary()
    for path in map(place, files):
        if path.name.endswith(".parquet"):
            from tst_train.corpora.shards import read_shard  # Arrow is slow to import

            dialogues = read_shard(path)
        else:
            dialogues = _read_text(path, cuts, summary.oddities)
        for dialogue in dialogues:
            summary.dialogues += 1
            summary.units += len(dialogue.texts)
            summary.links += len(dialogue.links)
            yield dialogue


def _inside(folder: Place) -> list[Place]:
    files = (folder / name for name in folder.files() if "/." not in f"/{name}")
    return [file for file in files if _CORPUS_NAME.fullmatch(file.name)]


class _Text:
    """A UTF-8 file that knows how far it has been read, for error messages."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.line = 0
        self.record = 0

    def lines(self, head: Iterable[str] = ()) -> Iterator[str]:
        for text in chain(head, self.file):
            self.line += 1
            yield text.removeprefix("\ufeff")  # files joined with `cat` keep their marks

    def place(self) -> str:
        parts = {"record": self.record, "line": self.line}
        return "".join(f", {name} {number}" for name, number in parts.items() if number)


@contextmanager
def _opened(path: Place) -> Iterator[_Text]:
    """Open `path`; whatever goes wrong while it is read is reported with its place."""
    try:
        with path.open() as raw:
            plain = gzip.open(raw) if path.name.endswith(".gz") else raw  # noqa: SIM115
            text = _Text(io.TextIOWrapper(plain, "utf-8-sig", newline="\n"))
            try:
                yield text
            except UnicodeDecodeError as error:
                near = error.object[max(error.start - 20, 0) : error.start + 20]
                raise UserError(f"{path}: not UTF-8 near {near!r}; save it as UTF-8") from error
            except UserError:
                raise
            except ValueError as error:
                raise UserError(f"{path}{text.place()}: {error}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read_text(
    path: Place, cuts: Sequence[Cut] | None, oddities: Counter[str]
) -> Iterator[Dialogue]:
    source = str(path)
    with _opened(path) as text:
        for row, dialogue in enumerate(_by_format(path, text, cuts, oddities)):
            dialogue.source, dialogue.row = source, row
            yield dialogue
            text.record += bool(text.record)


def _by_format(
    path: Place, text: _Text, cuts: Sequence[Cut] | None, oddities: Counter[str]
) -> Iterable[Dialogue]:
    if _OUCHI_NAME.fullmatch(path.name):
        return chat_logs.read_ouchi(text.lines(), oddities)
    head = text.file.read(_CHUNK)
    start = head.lstrip()
    if not start:
        raise ValueError("the file is empty")
    is_log = chat_logs.IRC_LINE.match(start)
    if not is_log:
        if start[0] not in "[{":
            raise ValueError(
                "not a known format (discourse JSON, addressee JSON Lines, an IRC log, "
                f"a .cand-2 file or Parquet shards); it begins {start[:30]!r}"
            )
        text.record = 1
        first, more, _ = start.partition("\n")
        if start[0] == "[" or (more and first.rstrip()[-1] in "{[,"):
            chunks = chain([head], iter(lambda: text.file.read(_CHUNK), ""))
            return json_formats.read_json_stream(chunks, oddities, array=start[0] == "[")
    lines = text.lines(io.StringIO(head + text.file.readline(), newline="\n"))
    if not is_log:
        return json_formats.read_json_lines(lines, oddities)
    messages = chat_logs.read_messages(lines, oddities)
    name = path.name.partition(".raw.txt")[0]
    if cuts is None:
        return [chat_logs.whole_log(messages, name)] if messages else []
    replies = []
    if "replies" in cuts and (annotation := annotation_of(path)):
        with _opened(annotation) as links:
            replies = chat_logs.read_replies(links.lines(), text.line)
    return chat_logs.cut_log(messages, replies, cuts, name)
