import numpy as np
import pytest

from tst_train.intervals import difference, mean_and_spread, paired_interval, percents, tallies
from tst_train.metrics import Counts


def tally(right):
    return np.stack([right, np.ones_like(right)], axis=-1).astype(float)


def test_tallies_add_up_to_both_f1s():
    counts = [Counts(5, 4, 3, 1), Counts(9, 9, 7, 6)]
    assert percents(tallies(counts)) == pytest.approx([*(counts[0] + counts[1]).scores().values()])
    assert (mean_and_spread(np.array([1, 2, 3])), mean_and_spread(np.ones(1))) == (
        "2.0 ± 1.0",
        "1.0",
    )


def test_the_interval_is_paired_and_widens_with_the_seeds_spread():
    one, other = np.random.default_rng(0).random((2, 1, 2000)) < 0.7
    assert difference(tally(one), tally(one)) == "+0.0 [+0.0, +0.0]"
    assert difference(tally(one * 0.99999), tally(one)) == "+0.0 [+0.0, +0.0]"
    gaps = 100 * (one * 1.0 - other)
    normal = gaps.mean() + np.array([-1.96, 1.96]) * gaps.std() / 2000**0.5
    assert paired_interval(tally(one), tally(other)) == pytest.approx(normal, abs=0.25)
    always = np.ones((3, 2000))
    assert paired_interval(tally(always * [[1], [1], [0]]), tally(0 * always)) == (0, 100)
