"""Text that repeats: that of dev or test, which is a leak, and that of a better example."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LETTERS = 16
"""Shorter than this, a text is taken for a stock phrase."""
_STEPS = 4
"""A near-duplicate falls by one part in this many of the pool for each example that it repeats."""


def letters(texts: pa.Array) -> pa.Array:
    """Only letters and digits are left, so case, spacing and tokenization do not count."""
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]+", "")


def owners(lists: pa.ListArray) -> np.ndarray:
    """For each item of the flattened `lists`, the number of its list."""
    return pc.list_parent_indices(lists).to_numpy()


def as_text(column: pa.ChunkedArray) -> pa.Array:
    """Any plain column as strings, with an empty one for null."""
    return column.cast(pa.string()).fill_null("").combine_chunks()


class TextColumn:
    """Leaks and pieces for examples that have one column of text."""

    def __init__(self, name: str, held_out: Iterable[pa.Table]) -> None:
        self.name = name
        prints = pa.concat_arrays([found for table in held_out for found in self._prints(table)])
        self.held_out = pc.unique(prints.filter(pc.greater_equal(pc.utf8_length(prints), _LETTERS)))

    def _prints(self, examples: pa.Table) -> list[pa.Array]:
        """Each whole text, with and without the `Name:` that may begin its lines."""
        texts = pc.utf8_normalize(as_text(examples[self.name]), "NFKD")
        bare = pc.replace_substring_regex(texts, r"(?m)^\s*(<[^\s>]+>|[^\s:]+\s?:)\s", "")
        return [letters(texts), letters(bare)]

    def leaks(self, examples: pa.Table) -> np.ndarray:
        """[n] whether each repeats a held-out text."""
        found = (pc.is_in(prints, self.held_out) for prints in self._prints(examples))
        return pc.or_(*found).to_numpy(zero_copy_only=False)

    def pieces(self, examples: pa.Table) -> pa.ListArray:
        """Each text's sentences and lines."""
        return pc.split_pattern_regex(as_text(examples[self.name]), r"[.!?]+\s|[\n。]")


class Prints(NamedTuple):
    """Hashes of some examples' text."""

    whole: np.ndarray  # [n]
    counts: np.ndarray  # [n] how many long pieces each has
    pieces: np.ndarray  # those pieces, end to end

    @classmethod
    def of(cls, pieces: pa.ListArray) -> "Prints":
        """Hash each example's list of texts."""
        plain = letters(pieces.flatten())
        long = pc.greater_equal(pc.utf8_length(plain), _LETTERS).to_numpy(zero_copy_only=False)
        offsets = pc.subtract(pieces.offsets, pieces.offsets[0])
        whole = pc.binary_join(pa.ListArray.from_arrays(offsets, plain), "")
        whole = pc.if_else(pc.equal(whole, ""), pc.binary_join(pieces, ""), whole)  # emoji alone
        counts = np.bincount(owners(pieces)[long], minlength=len(pieces))
        return cls(_hashes(whole), counts, _hashes(plain.filter(long)))


def _hashes(texts: pa.Array) -> np.ndarray:
    digests = (blake2b(text, digest_size=8).digest() for text in texts.cast("binary").to_pylist())
    return np.frombuffer(b"".join(digests), np.uint64)


def spread_out(order: np.ndarray, shards: Sequence[Prints]) -> np.ndarray:
    """`order`, the eligible examples from best to worst, with near-duplicates moved down it.

    An example repeats better ones if over half of its long pieces are in them. Sending all such to
    the end would empty the top of a pool of overlapping windows, so only exact copies go there.
    """
    whole, counts, keys = map(np.concatenate, zip(*shards, strict=True))
    size, bits = len(order), len(order).bit_length()
    ranks = np.full(len(whole), size, np.uint64)
    ranks[order] = np.arange(size)
    # Sorted by hash and then by rank, a piece comes just after its copies in better examples.
    keys >>= bits
    keys <<= bits
    keys |= np.repeat(ranks, counts)
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
    rank = (keys & ((1 << bits) - 1)).view(np.int64)
    keys >>= bits
    own, places = np.bincount(rank, minlength=size + 1), np.arange(size) / size
    for times in range(1, _STEPS + 1):
        repeated = np.bincount(rank[times:][keys[times:] == keys[:-times]], minlength=size + 1)
        places += (2 * repeated > own)[:size] / _STEPS
    copies = np.ones(size, bool)
    copies[np.unique(whole[order], return_index=True)[1]] = False
    return order[np.lexsort((places, copies))]
