"""Which examples are taken, given their scores: near-duplicates, the bar, and ties."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.places import place
from rl_select.policy import EXEMPLARS, bar_score
from rl_select.pool import score_shard, write_order, write_subset
from rl_select.repeats import Prints, TextColumn, spread_out


class Lines:
    def eligible(self, examples):
        return np.ones(len(examples), bool)

    def pieces(self, examples):
        return examples["lines"].combine_chunks()


def line(number):
    return f"this is the message with the number {number}"


def taken(folder, examples, scores, keep, bar=np.inf):
    count, shard, scored = len(scores), place(folder / "0.parquet"), place(folder / "scored")
    columns = {"source": [""] * count, "row": range(count), "id": [""] * count, "lines": examples}
    pq.write_table(pa.table(columns), shard.uri)
    score_shard(Lines(), lambda rows: scores, shard, scored / shard.name)
    write_order(Lines(), [shard], scored, bar, 0, folder)
    write_subset([shard], scored, place(folder), keep, folder)
    return pq.read_table(folder / "subset")["row"].to_numpy()


def test_tied_scores_favour_no_part_of_the_pool(tmp_path):
    assert 400 < taken(tmp_path, [[line(n)] for n in range(1000)], np.zeros(1000), 0.2).mean() < 600


@pytest.mark.parametrize(("bar", "lowest"), [(500, 500), (900, 800), (np.inf, 800)])
def test_those_that_reach_the_bar_are_sampled_and_the_next_best_fill_up(tmp_path, bar, lowest):
    rows = taken(tmp_path, [[line(n)] for n in range(1000)], np.arange(1000), 0.2, bar)
    assert len(rows) == 200
    assert lowest <= rows.min() < lowest + 20
    assert rows.mean() == pytest.approx((lowest + 1000) / 2, abs=25)


def test_the_bar_is_a_quantile_of_the_exemplars_scores(tmp_path):
    assert bar_score(place(tmp_path), 0.1) == bar_score(None, 0.1) == np.inf  # as 0.1.0 saved it
    place(tmp_path / EXEMPLARS).write_json(list(range(101)))
    assert [bar_score(place(tmp_path), share) for share in (0, 0.1, 1)] == [0, 10, np.inf]


def test_overlapping_windows_and_copies_do_not_crowd_the_subset(tmp_path):
    copies = [["OK,  thanks" if n % 2 else "ok thanks"] for n in range(30)]
    windows = [[line(n + k) for k in range(20)] for n in range(30)]
    others = [[line(100 + n), "ok thanks"] for n in range(140)]
    rows = taken(tmp_path, copies + windows + others, -np.arange(200), 0.2)
    assert (rows < 30).sum() == 1
    assert 1 <= ((rows >= 30) & (rows < 60)).sum() <= 2
    assert rows[-37:].tolist() == list(range(rows[-37], rows[-37] + 37))  # a stock phrase is none


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1, max_size=24), st.randoms())
def test_spreading_out_against_a_plain_count(examples, random):
    order = random.sample(range(len(examples)), random.randint(1, len(examples)))

    def key(rank):
        own, better = set(examples[order[rank]]), [examples[n] for n in order[:rank]]
        times = [sum(piece in other for other in better) for piece in own]
        falls = sum(2 * sum(t >= k for t in times) > len(own) for k in range(1, 5))
        return examples[order[rank]] in better, rank * 4 + falls * len(order), rank

    lists = pa.array([list(map(line, e)) for e in examples], pa.list_(pa.string()))
    half = len(lists) // 2
    found = spread_out(np.array(order), [Prints.of(lists[:half]), Prints.of(lists[half:])])
    assert found.tolist() == [order[rank] for rank in sorted(range(len(order)), key=key)]


def test_a_texts_leaks():
    column = TextColumn(
        "t", [pa.table({"t": ["ann: How do I reset my router?", "ok thanks", None]})]
    )
    texts = [
        "how do i reset my ROUTER ?",
        "<bo>  How do I reset my router",
        "ok thanks",
        "How do I reset my router? It hums",
        None,
    ]
    assert column.leaks(pa.table({"t": texts})).tolist() == [True, True, False, False, False]
