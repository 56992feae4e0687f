"""What a corpus holds: its sizes, its relations, and the words that it shares with others."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tst_train.corpora.dialogue import Dialogue, Summary
from tst_train.corpora.labels import label_key


@dataclass
class Stats:
    """Counts for one corpus. `summary` is filled in by the reader."""

    summary: Summary = field(default_factory=Summary)
    speakers: int = 0
    sizes: Counter[int] = field(default_factory=Counter)  # of dialogues, in units
    words: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)

    def add(self, dialogues: Iterable[Dialogue]) -> None:
        """Count them in."""
        for dialogue in dialogues:
            self.speakers += len(set(dialogue.speakers))
            self.sizes[len(dialogue.texts)] += 1
            self.words.update(re.findall(r"\w+", " ".join(dialogue.texts).casefold()))
            self.labels.update(label for _, _, label in dialogue.links if label)


def relations(labels: Counter[str]) -> Counter[str]:
    """The counts, commonest first, with each relation under its commonest spelling."""
    names: dict[str, str] = {}
    merged = Counter[str]()
    for label, count in labels.most_common():
        merged[names.setdefault(label_key(label), label)] += count
    return Counter(dict(merged.most_common()))


def compare(corpora: Mapping[str, Stats]) -> Iterator[str]:
    """A few lines about each corpus."""
    for name, stats in corpora.items():
        dialogues, units = max(stats.summary.dialogues, 1), max(stats.summary.units, 1)
        yield name
        yield f"  {stats.summary}"
        yield (
            f"  a dialogue has {stats.summary.units / dialogues:.1f} units (at most "
            f"{max(stats.sizes, default=0):,}) and {stats.speakers / dialogues:.1f} speakers; "
            f"a unit has {stats.words.total() / units:.1f} words"
        )
        yield f"  {len(stats.words):,} distinct words"
        for other, theirs in corpora.items():
            if other != name and stats.words:
                shared = len(stats.words.keys() & theirs.words.keys()) / len(stats.words)
                yield f"    {shared:6.1%}  of them are in {other}"
        if merged := relations(stats.labels):
            yield f"  {len(merged)} relations"
        for label, count in merged.items():
            yield f"    {count / merged.total():6.1%}  {label}"
