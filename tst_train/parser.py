"""Parse dialogues with a saved model. Never starts Ray."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from cluster.device import find_device, prefetched
from cluster.places import Place
from cluster.progress import say
from tst_train.corpora.dialogue import Dialogue, in_groups
from tst_train.model.card import TOY_NOTICE
from tst_train.model.store import Model, locate
from tst_train.views.formats import tree

Chat = Iterable[Sequence[str]]
"""(speaker, text) for each unit, in order."""


class Relation(NamedTuple):
    """A link from an earlier unit to a later one. Units count from 0."""

    parent: int
    child: int
    label: str
    probability: float  # that this is a parent of the child


class Parse(list[Relation]):
    """A dialogue's links, by child; of a child's several, the likeliest comes last.

    It prints as a tree, and draws itself in a notebook.
    """

    def __init__(self, dialogue: Dialogue) -> None:
        links = dialogue.scored_links()
        super().__init__(
            Relation(p, c, label or "", chance or 0.0) for p, c, label, chance in links
        )
        self.dialogue = dialogue

    def __str__(self) -> str:
        return tree(self.dialogue).removesuffix("\n")

    def _repr_html_(self) -> str:
        from tst_train.views.pages import template

        macros: Any = template("views/chat.html.jinja").module
        return str(macros.style() + macros.chat(self.dialogue))


class Parser:
    """A trained discourse parser.

    >>> Parser.load("runs/stac/model").parse([("ann", "anyone got wheat?"), ("bo", "no, sorry")])
    [Relation(parent=0, child=1, label='Question_answer_pair', probability=0.999)]
    """

    def __init__(self, model: Model) -> None:
        self._network, self._windower = model.network.freeze(), model.windower

    @classmethod
    def load(cls, name: str | Path | Place, device: str | None = None) -> "Parser":
        """Load a run's `model/` folder, or a Hub repository of one, onto any GPU."""
        model = Model.load(locate(name), find_device(device))
        if model.toy:
            say(TOY_NOTICE)
        return cls(model)

    @property
    def labels(self) -> list[str]:
        """The relations that it can predict."""
        return list(self._windower.labels)

    @property
    def shortened(self) -> int:
        """How many units so far were too long to read whole. The output has all of their text."""
        return self._windower.shortened

    def parse(self, chat: Chat) -> Parse:
        """The links of one dialogue. A unit that starts afresh has none."""
        return next(self.parse_many([chat]))

    def parse_many(self, chats: Iterable[Chat]) -> Iterator[Parse]:
        """`parse` for each dialogue, in order, and faster, because they are batched."""
        return map(Parse, self.annotate(map(_dialogue, chats)))

    def annotate(self, dialogues: Iterable[Dialogue]) -> Iterator[Dialogue]:
        """Each dialogue, in order, with predicted links in place of any that it had."""
        labels = self._windower.labels
        bare = (replace(d, links=[]) for d in dialogues)
        groups = in_groups(bare, self._network.pass_tokens // 8)
        cut = ((group, self._windower(group, auxiliary=True)) for group in groups)
        for group, windows in prefetched(cut, self._network.device):
            found: list[list[tuple[int, float, int, int]]] = [[] for _ in group]
            for graph, (rows, parents, numbers, chances) in self._network.decode(windows):
                picks = torch.stack([rows, parents, graph.slot[rows] - parents, numbers], dim=1)
                owners, units = graph.dialogue.tolist(), graph.unit.tolist()
                for pick, chance in zip(picks.tolist(), chances.tolist(), strict=True):
                    row, slot, distance, number = pick
                    if slot:
                        link = units[row], round(chance, 3), units[row] - distance, number
                        found[owners[row]].append(link)
            for dialogue, own in zip(group, map(sorted, found), strict=True):
                links = [(parent, child, labels[number]) for child, _, parent, number in own]
                yield replace(dialogue, links=links, probabilities=[link[1] for link in own])


def _dialogue(chat: Chat) -> Dialogue:
    speakers, texts = [], []
    for number, unit in enumerate(chat):
        if not isinstance(unit, tuple | list) or len(unit) != 2 or not isinstance(unit[1], str):
            raise TypeError(f"unit {number} must be a (speaker, text) pair, not {unit!r}")
        speakers.append(str(unit[0]))
        texts.append(unit[1])
    return Dialogue(speakers, texts, [])
