"""Link and Link&Rel F1, micro-averaged in Shi and Huang's convention. Imports no torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from msgspec.structs import replace

from cluster.errors import UserError
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.labels import label_key

Scores = dict[str, float]
"""`link_f1` and `link_rel_f1`, in percent."""
Convention = Literal["shi-huang", "one-parent"]


@dataclass(frozen=True)
class Counts:
    """What both F1s are made of. Counts of several dialogues add."""

    gold: int = 0
    predicted: int = 0
    link: int = 0
    link_rel: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.gold + other.gold,
            self.predicted + other.predicted,
            self.link + other.link,
            self.link_rel + other.link_rel,
        )

    def scores(self) -> Scores:
        """Both F1s."""
        scale = 200 / max(self.gold + self.predicted, 1)
        return {"link_f1": self.link * scale, "link_rel_f1": self.link_rel * scale}


def merit(scores: Scores) -> float:
    """The one number by which checkpoints, trials and stages are compared on dev."""
    return (scores["link_f1"] + scores["link_rel_f1"]) / 2


def describe(scores: Scores) -> str:
    """Both F1s for people to read."""
    return f"Link {scores['link_f1']:.1f}  Link&Rel {scores['link_rel_f1']:.1f}"


def labelled_pairs(dialogue: Dialogue) -> dict[tuple[int, int], str | None]:
    """Each distinct (parent, child) with its label's key. Of a repeated pair, the last counts."""
    return {(parent, child): label and label_key(label) for parent, child, label in dialogue.links}


def unattached(dialogue: Dialogue) -> set[int]:
    """The units that have no parent."""
    return set(range(len(dialogue.texts))) - {child for _, child, _ in dialogue.links}


def one_parent(dialogue: Dialogue) -> Dialogue:
    """With only each unit's last link from an earlier unit, as Liu and Chen's scorer takes it."""
    last = {link[1]: link for link in dialogue.links if link[0] < link[1]}
    return replace(dialogue, links=list(last.values()), probabilities=None)


def under(convention: Convention, dialogues: Iterable[Dialogue]) -> Iterable[Dialogue]:
    """The dialogues as that convention scores them."""
    return map(one_parent, dialogues) if convention == "one-parent" else dialogues


def count(gold: Dialogue, predicted: Dialogue) -> Counts:
    """Compare two parses of one dialogue."""
    truth, guess = labelled_pairs(gold), labelled_pairs(predicted)
    roots = unattached(gold)
    shared = truth.keys() & guess.keys()
    return Counts(
        gold=len(truth) + len(roots),
        predicted=len(guess) + len(unattached(predicted) | {0}),
        link=len(shared) + (0 in roots),
        link_rel=sum(truth[p] is not None and truth[p] == guess[p] for p in shared) + (0 in roots),
    )


def evaluate(gold: Iterable[Dialogue], predicted: Iterable[Dialogue]) -> Scores:
    """Score parses that come in the gold order. Real ids repeat, so position pairs them."""
    total = Counts()
    for number, (truth, guess) in enumerate(zip_longest(gold, predicted), 1):
        if truth is None or guess is None:
            short, long = ("gold", guess) if truth is None else ("predicted", truth)
            raise UserError(
                f"the {short} file ends after {number - 1} dialogues, but {long.source} goes on"
            )
        same_id = truth.id is not None and str(truth.id) == str(guess.id)
        if len(truth.texts) != len(guess.texts) or not (same_id or truth.texts == guess.texts):
            raise UserError(
                f"{guess.source}, record {number}: its units are not those of record {number} in "
                f"{truth.source}; both files must hold the same dialogues in the same order"
            )
        total += count(truth, guess)
    return total.scores()
