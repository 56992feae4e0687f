"""Ways to score parses. Each gives tallies [dialogues, 2]: what is right, and out of how much."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.labels import inventory, label_key
from tst_train.intervals import tallies
from tst_train.metrics import count, labelled_pairs

Measures = dict[str, np.ndarray]
Parses = Sequence[Dialogue]


def scores(gold: Parses, predicted: Parses) -> Measures:
    """Both F1s."""
    return dict(zip(("Link", "Link&Rel"), tallies(map(count, gold, predicted)), strict=True))


def structure(gold: Parses, predicted: Parses) -> Measures:
    """The gold links found. *Shared* ones join two speakers, as replies do; *private* ones, one."""
    found = np.zeros((2, len(gold), 2), int)
    for number, (truth, guess) in enumerate(zip(gold, predicted, strict=True)):
        made, speakers = labelled_pairs(guess), _speakers(truth)
        for parent, child in labelled_pairs(truth):
            found[int(speakers[parent] == speakers[child]), number] += ((parent, child) in made, 1)
    return {"Shared": found[0], "Private": found[1]}


def by_group(
    gold: Parses, predicted: Parses, group: Callable[[int, str | None], str], *, labelled: bool
) -> dict[str, tuple[int, np.ndarray]]:
    """For each `group` of links, named from their distance and label: gold's count, and F1."""
    found: Measures = defaultdict(lambda: np.zeros((len(gold), 2), int))
    sizes = Counter[str]()
    for number, both in enumerate(zip(gold, predicted, strict=True)):
        truth, guess = map(labelled_pairs, both)
        for own, other in ((truth, guess), (guess, truth)):
            for pair, key in own.items():
                name = group(pair[1] - pair[0], key)
                found[name][number] += (pair in other and (not labelled or other[pair] == key), 1)
                sizes[name] += own is truth
    return {name: (sizes[name], found[name]) for name in sorted(found)}


def by_relation(gold: Parses, predicted: Parses) -> dict[str, tuple[int, np.ndarray]]:
    """`by_group` for each relation, commonest first, in gold's spelling."""
    names = {label_key(name): name for own in (predicted, gold) for name in inventory(own)}
    found = by_group(
        gold, predicted, lambda _, key: names.get(key or "", "no label"), labelled=True
    )
    return dict(sorted(found.items(), key=lambda item: -item[1][0]))


def relations(gold: Parses, predicted: Parses) -> Measures:
    """F1 for each of gold's relations."""
    found = by_relation(gold, predicted).items()
    return {f"{name} ({size:,})": tally for name, (size, tally) in found if size}


def addressee(gold: Parses, predicted: Parses) -> Measures:
    """Of the units that have an addressee, those whose likeliest parent is by that speaker."""
    found = np.zeros((len(gold), 2), int)
    for number, (truth, guess) in enumerate(zip(gold, predicted, strict=True)):
        speakers = _speakers(truth)
        true = {(child, speakers[parent]) for parent, child, _ in truth.links if parent < child}
        named = {child: speakers[parent] for parent, child, _ in guess.links}
        found[number] = len(true & named.items()), len(dict(true))
    return {"Addressee accuracy": found}


def private(gold: Parses, predicted: Parses) -> Measures:
    """The reply-to links that a discourse parser does not draw."""
    both = zip(map(labelled_pairs, gold), map(labelled_pairs, predicted), strict=True)
    return {
        "Private": np.array([(len(true.keys() - made.keys()), len(true)) for true, made in both])
    }


def _speakers(dialogue: Dialogue) -> list[str]:
    return [name.strip().casefold() for name in dialogue.speakers]
