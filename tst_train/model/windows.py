"""Tokenize dialogues, once, into the overlapping windows that the network reads.

A window is `[CLS] [SEP] u1 [SEP] u2 ... [SEP]`. Its nodes are the root (slot 0, at `[CLS]`)
and its units (slot 1 and up, each from the `[SEP]` before it). Every unit is *owned* by exactly
one window, which predicts its parent; a window's first `context` units only serve as parents.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from cluster.places import Place, place
from rl_select.pretrained import LONGEST_TOKEN
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.labels import label_key
from tst_train.metrics import labelled_pairs, unattached
from tst_train.model.vocabulary import within

NO_LABEL = -1
_WORD = re.compile(r"[^\s,:;.!?@()\"']+")
_INTS = pa.list_(pa.int32())
SCHEMA = pa.schema(
    [
        ("dialogue", pa.int32()),  # its place among the dialogues that were cut together
        ("start", pa.int32()),  # the dialogue's unit in slot 1
        ("context", pa.int32()),
        ("gold", pa.int32()),  # the dialogue's gold count for F1, on its first window
        ("tokens", _INTS),
        ("marks", _INTS),  # for each node: its first token,
        ("speakers", _INTS),  # its speaker's number in the window (-1 for the root),
        ("mentions", pa.list_(pa.int64())),  # and a bit for each speaker whom it names
        ("links", _INTS),  # (parent slot, child slot, label) of owned units, flattened
    ]
)


def flat(windows: pa.Table, name: str) -> np.ndarray:
    """A list column's values, end to end."""
    return windows[name].combine_chunks().flatten().to_numpy()


def sizes(windows: pa.Table, name: str) -> np.ndarray:
    """The length of each list in a column."""
    lengths = [np.diff(chunk.offsets.to_numpy()) for chunk in windows[name].chunks if len(chunk)]
    return np.concatenate([np.empty(0, np.int64), *lengths])


def take(windows: pa.Table, rows: np.ndarray) -> pa.Table:
    """`windows.take(rows)`, which would first copy all the chunks of a mapped file into memory."""
    chunks = windows.to_batches()
    starts = np.cumsum([0, *map(len, chunks)])
    places = zip(np.searchsorted(starts, rows, side="right") - 1, rows, strict=True)
    taken = [chunks[n].slice(row - starts[n], 1) for n, row in places]
    return pa.Table.from_batches(taken, SCHEMA).combine_chunks()


def link_count(windows: pa.Table) -> int:
    """How many gold links the windows can learn from."""
    return int(sizes(windows, "links").sum()) // 3


def save_windows(tables: Iterable[pa.Table], path: Path) -> None:
    """Write windows as an Arrow file."""
    with pa.ipc.new_file(str(path), SCHEMA) as file:
        for table in tables:
            file.write_table(table)


def load_windows(where: Path | Place) -> pa.Table:
    """Map the file, so that rows are read from disk as they are taken."""
    with place(where).reading() as path, pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


@dataclass
class Windower:
    """A tokenizer, a label inventory and the limits of a window."""

    tokenizer: Tokenizer
    cls_id: int
    sep_id: int
    labels: list[str]
    unit_tokens: int
    window_tokens: int
    window_units: int
    vocabulary: frozenset[str] | None = None  # the only words that it reads, if refined
    shortened: int = 0  # how many units it has cut short

    def __call__(self, dialogues: Sequence[Dialogue], *, auxiliary: bool = False) -> pa.Table:
        """Cut `dialogues`, in order. In auxiliary data, a unit without a link has no label."""
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # a typed "[SEP]" is text
        # Two units always fit, so every window after the first has context and moves on.
        most = min(self.unit_tokens, self.window_tokens // 2 - 2)
        texts = Counter(text for d in dialogues for text in d.texts)
        read = texts if self.vocabulary is None else [within(self.vocabulary, t) for t in texts]
        # Byte-level BPE marks words by the space. A pasted book is not tokenized to its end.
        spaced = [" " + text.strip()[: most * LONGEST_TOKEN] for text in read]
        encoded = self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
        ids = {text: [self.sep_id, *e.ids[:most]] for text, e in zip(texts, encoded, strict=True)}
        self.shortened += sum(
            times
            for (text, times), e in zip(texts.items(), encoded, strict=True)
            if len(e) > most or len(text) > most * LONGEST_TOKEN
        )
        numbers = {} if auxiliary else {label_key(name): n for n, name in enumerate(self.labels)}
        rows = [
            (number, *row)
            for number, d in enumerate(dialogues)
            for row in self._cut(d, [ids[text] for text in d.texts], numbers, auxiliary)
        ]
        if not rows:
            return SCHEMA.empty_table()
        return pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)

    def _cut(
        self, dialogue: Dialogue, units: list[list[int]], numbers: dict[str, int], auxiliary: bool
    ) -> Iterator[tuple[Any, ...]]:
        pairs = labelled_pairs(dialogue)
        roots = set() if auxiliary else unattached(dialogue)
        parents = defaultdict(list)
        for (parent, child), key in pairs.items():
            parents[child].append((parent, numbers.get(key or "", NO_LABEL)))
        offsets = [0, *accumulate(map(len, units))]
        for start, owned, end in self._spans(offsets):
            names = [name.strip().casefold() for name in dialogue.speakers[start:end]]
            speakers = {name: n for n, name in enumerate(dict.fromkeys(names))}
            mentions = [
                sum(1 << speakers[name] for name in speakers.keys() & _WORD.findall(t.casefold()))
                for t in dialogue.texts[start:end]
            ]
            links: list[int] = []
            for child in range(owned, end):
                if child in roots:
                    links += (0, child - start + 1, NO_LABEL)
                for parent, label in parents.get(child, ()):
                    if start <= parent < child:
                        links += (parent - start + 1, child - start + 1, label)
            yield (
                start,
                owned - start,
                0 if owned else len(pairs) + len(roots),
                [self.cls_id, *chain.from_iterable(units[start:end]), self.sep_id],
                [0, *(offset - offsets[start] + 1 for offset in offsets[start:end])],
                [-1, *(speakers[name] for name in names)],
                [0, *mentions],
                links,
            )

    def _spans(self, offsets: list[int]) -> Iterator[tuple[int, int, int]]:
        """(first unit, first owned unit, end) of each window. Up to half of one is context."""
        room, count = self.window_tokens - 2, len(offsets) - 1
        owned = 0
        while owned < count:
            start = bisect_left(offsets, offsets[owned] - room // 2)
            start = max(start, owned - self.window_units // 2)
            end = min(bisect_right(offsets, offsets[start] + room) - 1, start + self.window_units)
            yield start, owned, end
            owned = end
