"""Spread over seeds, and paired bootstrap intervals.

A *tally* is [seeds, items, 2]: what each test item adds to a score's numerator and denominator.
"""

from collections.abc import Iterable

import numpy as np

from tst_train.metrics import Counts

_DRAWS = 2000


def tallies(counts: Iterable[Counts]) -> np.ndarray:
    """[2, dialogues, 2] one seed's tally for Link F1, and that for Link&Rel."""
    rows = np.array([(2 * c.link, 2 * c.link_rel, c.gold + c.predicted) for c in counts])
    return np.stack([rows[:, [0, 2]], rows[:, [1, 2]]])


def percents(tally: np.ndarray) -> np.ndarray:
    """Each seed's score."""
    right, out_of = tally.sum(1).T
    return 100 * right / out_of.clip(min=1)


def mean_and_spread(values: np.ndarray, digits: int = 1) -> str:
    """With the standard deviation, if there are several."""
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"


def paired_interval(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """95% for `one`'s mean score less `other`'s. Both get the same draws of items and of seeds."""
    (seeds, items, _), rng = one.shape, np.random.default_rng(0)
    weights = rng.multinomial(items, np.full(items, 1 / items), _DRAWS).astype(float)
    sums = np.einsum("di,tsik->ktds", weights, np.stack([one, other]), optimize=True)
    ones, others = 100 * sums[0] / sums[1].clip(min=1)
    drawn = np.take_along_axis(ones - others, rng.integers(seeds, size=(_DRAWS, seeds)), 1)
    low, high = np.quantile(drawn.mean(1), [0.025, 0.975])
    return float(low), float(high)


def difference(one: np.ndarray, other: np.ndarray) -> str:
    """Such as `+0.4 [-0.1, +0.9]`."""
    low, high = paired_interval(one, other)
    return f"{(percents(one) - percents(other)).mean():+z.1f} [{low:+z.1f}, {high:+z.1f}]"
