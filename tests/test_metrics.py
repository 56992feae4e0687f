import pytest
from hypothesis import given
from msgspec.structs import replace

from cluster.errors import UserError
from tests.helpers import DATA, dialogues, needs_corpora
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.read import read
from tst_train.metrics import Counts, count, evaluate, one_parent


def linked(size, *links):
    return Dialogue(["a"] * size, [str(n) for n in range(size)], list(links))


def test_the_convention():
    gold = linked(
        5, (0, 1, "Comment"), (0, 1, "QAP"), (0, 2, "Result"), (1, 2, "Result"), (4, 3, "Result")
    )
    guess = linked(5, (0, 1, "Question-answer_pair"), (1, 2, "Comment"), (2, 3, "Result"))
    # Gold: four pairs, and units 0 and 4. Unit 4 is rightly left unattached, and earns nothing.
    assert count(gold, guess) == Counts(gold=6, predicted=5, link=3, link_rel=2)


def test_one_parent_keeps_the_last_from_an_earlier_unit():
    gold = linked(3, (0, 1, "a"), (2, 1, "b"), (1, 2, "c"), (0, 2, "d"), (2, 2, "e"))
    assert one_parent(gold).links == [(0, 1, "a"), (0, 2, "d")]


def test_a_first_unit_with_a_parent_earns_nothing():
    assert count(linked(2, (1, 0, "Comment")), linked(2)) == Counts(2, 2, 0, 0)


@given(dialogues(), dialogues())
def test_counts_are_bounded(gold, other):
    size = len(gold.texts)
    found = count(gold, replace(gold, links=[k for k in other.links if max(k[:2]) < size]))
    assert 0 <= found.link_rel <= found.link <= min(found.gold, found.predicted)


def test_files_that_do_not_line_up_are_refused():
    one, other = linked(2), replace(linked(2), texts=["x", "y"])
    with pytest.raises(UserError, match="predicted file ends after 1"):
        evaluate([one, one], [one])
    with pytest.raises(UserError, match="same order"):
        evaluate([one, other], [other, one])


@needs_corpora
@pytest.mark.parametrize(("corpus", "expected"), [("molweni", 67.6), ("stac", 60.8)])
def test_attaching_each_unit_to_the_one_before(corpus, expected):
    gold = list(read([DATA / corpus / "test.json"]))
    chains = [
        replace(d, links=[(n - 1, n, "Comment") for n in range(1, len(d.texts))]) for d in gold
    ]
    assert round(evaluate(gold, chains)["link_f1"], 1) == expected
