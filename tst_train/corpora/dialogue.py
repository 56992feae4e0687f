"""The record that every reader yields, and the tally of what a reader met."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat

from msgspec import Struct

Link = tuple[int, int, str | None]
"""(parent, child, relation label). Units count from 0; reply-to links have no label."""


class Dialogue(Struct, gc=False):
    """Units in order, each a speaker and a text, and the links between them."""

    speakers: list[str]
    texts: list[str]
    links: list[Link]
    id: str | int | None = None
    source: str = ""
    row: int = 0
    probabilities: list[float] | None = None  # of each link, in a parse

    def scored_links(self) -> Iterator[tuple[int, int, str | None, float | None]]:
        """Each link with its probability, if it has one."""
        for link, probability in zip(self.links, self.probabilities or repeat(None), strict=False):
            yield *link, probability


def numbered(dialogues: Iterable[Dialogue], file: object) -> Iterator[Dialogue]:
    """Mark each with the file that it is from, and its place there."""
    source = str(file)
    for row, dialogue in enumerate(dialogues):
        dialogue.source, dialogue.row = source, row
        yield dialogue


@dataclass
class Summary:
    """Counts for the one line that follows a read."""

    dialogues: int = 0
    units: int = 0
    links: int = 0
    oddities: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        line = f"{self.dialogues:,} dialogues, {self.units:,} units, {self.links:,} links"
        odd = ", ".join(f"{name}: {n:,}" for name, n in sorted(self.oddities.items()) if n)
        return f"{line} ({odd})" if odd else line


def in_groups(dialogues: Iterable[Dialogue], size: int) -> Iterator[list[Dialogue]]:
    """Lists of `size` dialogues; the last may be shorter."""
    stream = iter(dialogues)
    return iter(lambda: list(islice(stream, size)), [])


def addressee_links(
    speakers: Sequence[object], addressees: Sequence[object], oddities: Counter[str]
) -> list[Link]:
    """Link each utterance to its addressee's latest earlier one. -1 or None means no addressee."""
    latest: dict[object, int] = {}
    links: list[Link] = []
    for child, (speaker, addressee) in enumerate(zip(speakers, addressees, strict=True)):
        if addressee in latest:
            links.append((latest[addressee], child, None))
            if addressee == speaker:
                oddities["self-addressed utterances"] += 1
        elif addressee != -1 and addressee is not None:
            oddities["addressees who had not spoken"] += 1
        latest[speaker] = child
    return links
