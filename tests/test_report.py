"""The report's figures. The page itself is opened in test_flow.py, which has a finished run."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from safetensors.torch import save_file

from cluster.places import place
from tst_train.corpora.dialogue import Dialogue
from tst_train.report.charts import HEIGHT, WIDTH, chart
from tst_train.report.facts import attach_to_previous, mask_overlap, parse_facts

GOLD = Dialogue(["a"] * 4, ["x"] * 4, [(0, 1, "QAP"), (0, 2, "QAP"), (2, 3, "Ack")])


def test_f1_by_relation_and_by_distance():
    guess = replace(GOLD, links=[(0, 1, "Question_answer_pair"), (1, 2, "Ack"), (2, 3, "Ack")])
    facts = parse_facts([GOLD], [guess])
    rows = {
        r["name"]: (r["count"], round(r["percent"]))
        for r in facts["relations"] + facts["distances"]
    }
    assert rows == {"QAP": (2, 67), "Ack": (1, 67), "1": (2, 80), "2": (1, 0)}
    assert attach_to_previous([GOLD], "QAP") == {"link_f1": 75, "link_rel_f1": 50}


def test_mask_overlap(tmp_path):
    save_file({"a": torch.arange(10.0), "b": -torch.arange(10.0)}, tmp_path / "both")
    overlap = dict(mask_overlap(place(tmp_path / "both")))
    assert [overlap[alpha] for alpha in (0.5, 0.8, 1)] == pytest.approx([0, 75, 100])


@given(st.lists(st.tuples(st.integers(1, 500), st.floats(-100, 100)), min_size=1))
def test_every_point_is_on_the_chart(points):
    drawn = chart(points)
    assert all(0 <= x <= WIDTH and 0 <= y <= HEIGHT for x, y in drawn.lines[0])
    assert 2 <= len(drawn.up) <= 8
