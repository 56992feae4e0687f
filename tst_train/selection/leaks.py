"""Find auxiliary dialogues that repeat text from dev or test."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rl_select.repeats import letters, owners

_LETTERS = 28
"""Shorter than this, a text is taken for a stock phrase."""


def fingerprints(tables: Iterable[pa.Table]) -> pa.Array:
    """The distinct fingerprints of all the dialogues."""
    return pc.unique(pa.concat_arrays([_fingerprints(table)[0] for table in tables]))


def repeats(dialogues: pa.Table, held_out: pa.Array) -> np.ndarray:
    """[n] whether each dialogue shares a fingerprint with `held_out`."""
    prints, rows = _fingerprints(dialogues)
    leaks = np.zeros(len(dialogues), bool)
    leaks[rows[pc.is_in(prints, held_out).to_numpy(zero_copy_only=False)]] = True
    return leaks


def _fingerprints(dialogues: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """Both ends of each long unit and of each whole dialogue, and the dialogue that each is from.

    Either end will do, because one corpus keeps the addressee's name in front and another
    replaces a closing URL.
    """
    texts = dialogues["texts"].combine_chunks()
    plain = letters(pa.concat_arrays([texts.flatten(), pc.binary_join(texts, "")]))
    rows = np.concatenate([owners(texts), np.arange(len(texts))])
    long = pc.greater_equal(pc.utf8_length(plain), _LETTERS)
    plain, rows = plain.filter(long), rows[long.to_numpy(zero_copy_only=False)]
    ends = pc.utf8_slice_codeunits(plain, 0, _LETTERS), pc.utf8_slice_codeunits(plain, -_LETTERS)
    return pa.concat_arrays(ends), np.tile(rows, 2)
