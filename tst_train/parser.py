"""Parse dialogues with a saved model. Never starts Ray."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace

from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue, Link, in_groups
from tst_train.model.device import find_device, prefetched
from tst_train.model.store import Model

Chat = Iterable[Sequence[str]]
"""(speaker, text) for each unit, in order."""


class Relation(NamedTuple):
    """A link from an earlier unit to a later one. Units count from 0."""

    parent: int
    child: int
    label: str


class Parser:
    """A trained discourse parser.

    >>> Parser.load("runs/stac/model").parse([("ann", "anyone got wheat?"), ("bo", "no, sorry")])
    [Relation(parent=0, child=1, label='Question_answer_pair')]
    """

    def __init__(self, model: Model) -> None:
        self._network, self._windower = model.network.freeze(), model.windower

    @classmethod
    def load(cls, folder: str | Path | Place, device: str | None = None) -> "Parser":
        """Load a run's `model/` folder, onto the GPU if there is one."""
        return cls(Model.load(folder, find_device(device)))

    @property
    def labels(self) -> list[str]:
        """The relations that it can predict."""
        return list(self._windower.labels)

    def parse(self, chat: Chat) -> list[Relation]:
        """The links of one dialogue, by child. A unit that starts afresh has none."""
        return next(self.parse_many([chat]))

    def parse_many(self, chats: Iterable[Chat]) -> Iterator[list[Relation]]:
        """`parse` for each dialogue, in order, and faster, because they are batched."""
        for parsed in self.annotate(map(_dialogue, chats)):
            yield [Relation(parent, child, str(label)) for parent, child, label in parsed.links]

    def annotate(self, dialogues: Iterable[Dialogue]) -> Iterator[Dialogue]:
        """Each dialogue, in order, with predicted links in place of any that it had."""
        labels = self._windower.labels
        groups = in_groups(
            (replace(d, links=[]) for d in dialogues), self._network.pass_tokens // 8
        )
        cut = ((group, self._windower(group, auxiliary=True)) for group in groups)
        for group, windows in prefetched(cut, self._network.device):
            links: list[list[Link]] = [[] for _ in group]
            for graph, parents, numbers in self._network.decode(windows):
                found = torch.stack([parents, graph.slot - parents, numbers], dim=1).tolist()
                places = zip(graph.dialogue.tolist(), graph.unit.tolist(), found, strict=True)
                for dialogue, unit, (slot, distance, number) in places:
                    if slot:
                        links[dialogue].append((unit - distance, unit, labels[number]))
            for dialogue, own in zip(group, links, strict=True):
                yield replace(dialogue, links=sorted(own, key=lambda link: link[1]))


def _dialogue(chat: Chat) -> Dialogue:
    speakers, texts = [], []
    for number, unit in enumerate(chat):
        if not isinstance(unit, tuple | list) or len(unit) != 2 or not isinstance(unit[1], str):
            raise TypeError(f"unit {number} must be a (speaker, text) pair, not {unit!r}")
        speakers.append(str(unit[0]))
        texts.append(unit[1])
    return Dialogue(speakers, texts, [])
