"""Find corpus files, tell their format, and stream their dialogues."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cluster.errors import UserError
from cluster.places import Place, place
from tst_train.corpora import chat_logs, delimited, json_formats, transcripts
from tst_train.corpora.chat_logs import ALL_CUTS, Cut
from tst_train.corpora.dialogue import Dialogue, Summary, numbered
from tst_train.corpora.tables import Columns
from tst_train.corpora.text import Text, opened

_CORPUS_NAME = re.compile(r".*\.(jsonl?|ndjson|parquet|[ct]sv|txt|log|cand-\d+)(\.gz)?", re.I)
_NO_CORPUS = re.compile(r"[._]|~\$|.*\.annotation\.txt$|(readme|licen[cs]e)\.", re.I)
_OUCHI_NAME = re.compile(r".*\.cand-\d+(\.gz)?")
_TABLE_NAME = re.compile(r".*\.[ct]sv(\.gz)?", re.I)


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
            raise UserError(f"{pattern}: holds no .csv, .tsv, .txt, .json, .jsonl or .parquet file")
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
    columns: Columns | None = None,
) -> Iterator[Dialogue]:
    """Stream the dialogues of `files`. With `cuts=None` an IRC log is one dialogue, as typed."""
    summary, columns = summary or Summary(), columns or {}
    for path in map(place, files):
        if path.name.lower().endswith(".parquet"):
            from tst_train.corpora.parquet import read_parquet_file  # Arrow is slow to import

            dialogues = read_parquet_file(path, columns, summary.oddities)
        else:
            dialogues = _read_text(path, cuts, columns, summary.oddities)
        for dialogue in dialogues:
            summary.dialogues += 1
            summary.units += len(dialogue.texts)
            summary.links += len(dialogue.links)
            yield dialogue


def _inside(folder: Place) -> list[Place]:
    files = (folder / name for name in folder.files() if "/." not in f"/{name}")
    return [f for f in files if _CORPUS_NAME.fullmatch(f.name) and not _NO_CORPUS.match(f.name)]


def _read_text(
    path: Place, cuts: Sequence[Cut] | None, columns: Columns, oddities: Counter[str]
) -> Iterator[Dialogue]:
    # IRC annotations count line feeds alone, and real logs hold stray carriage returns.
    with opened(path, keep_returns=True) as text:
        for dialogue in numbered(_by_format(path, text, cuts, columns, oddities), path):
            yield dialogue
            text.record += bool(text.record)


def _by_format(
    path: Place, text: Text, cuts: Sequence[Cut] | None, columns: Columns, oddities: Counter[str]
) -> Iterable[Dialogue]:
    if _OUCHI_NAME.fullmatch(path.name):
        return chat_logs.read_ouchi(text.lines(), oddities)
    if not (start := text.head.lstrip()):
        raise ValueError("the file is empty")
    if shape := json_formats.json_shape(start):
        text.record = 1
        if shape == "lines":
            return json_formats.read_json_lines(text.lines(), oddities)
        items = json_formats.json_items(text.chunks(), array=shape == "array")
        return (json_formats.from_record(item, oddities) for item in items)
    if chat_logs.looks_like_log(start):
        return _read_log(path, text, cuts, oddities)
    layout = delimited.find_layout(text.head, columns)
    if not layout and not _TABLE_NAME.fullmatch(path.name):
        if transcripts.looks_like_transcript(start.partition("\n")[0]):
            return _read_transcript(path)
        if not columns:
            raise ValueError(
                "not a known format (`Name: text` lines, a table with speaker and text columns, "
                f"JSON or an IRC log); it begins {start[:30]!r}"
            )
    # With no header in sight, the widest line makes for the most helpful message.
    layout = layout or max(delimited.layouts(text.head), key=lambda found: len(found.header))
    return delimited.read_delimited(path, layout, columns, oddities)


def _read_transcript(path: Place) -> Iterator[Dialogue]:
    with opened(path) as text:
        yield from transcripts.read_transcript(text.lines())


def _read_log(
    path: Place, text: Text, cuts: Sequence[Cut] | None, oddities: Counter[str]
) -> Iterable[Dialogue]:
    messages = chat_logs.read_messages(text.lines(), oddities)
    name = path.name.partition(".raw.txt")[0]
    if cuts is None:
        return [chat_logs.whole_log(messages, name)] if messages else []
    replies = []
    if "replies" in cuts and (annotation := annotation_of(path)):
        with opened(annotation) as links:
            replies = chat_logs.read_replies(links.lines(), text.line)
    return chat_logs.cut_log(messages, replies, cuts, name)
