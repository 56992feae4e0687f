"""What the encoder reads in place of a dialogue's own texts: speaker marks, and fewer words."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

WORD = re.compile(r"[^\s,:;.!?@()\"']+")
"""What may be a speaker's name."""
_TERM = re.compile(r"\w+")
_RARE = 20
_SHORTEST_NAME = 3
_MARKS = (
    "John Mary Paul Anna Peter Sarah David Laura James Emma Robert Alice "
    "Michael Helen George Julia Thomas Susan Henry Karen Daniel Lucy Simon Kate"
)
"""Each is one token for BERT and for RoBERTa."""


def with_speaker_marks(speakers: Sequence[str], texts: Sequence[str]) -> Iterator[str]:
    """Each text after a stock name for its speaker, which also stands in for mentions of them.

    When the stock runs out, a newcomer takes the name of whoever has been silent the longest.
    """
    names = [name.strip().casefold() for name in speakers]
    marks = dict(zip(dict.fromkeys(names), _MARKS.split(), strict=False))

    def renamed(word: re.Match[str]) -> str:
        """A speaker called `A` or `100` must not take over those words."""
        name = word[0].casefold()
        plain = len(name) < _SHORTEST_NAME or name.isdecimal()
        return word[0] if plain else marks.get(name, word[0])

    for name, text in zip(names, texts, strict=True):
        marks[name] = marks.pop(name if name in marks else next(iter(marks)))
        mentions = not marks.keys().isdisjoint(WORD.findall(text.casefold()))
        yield f"{marks[name]} {(WORD.sub(renamed, text) if mentions else text).strip()}"


def refined_vocabulary(one: Iterable[str], other: Iterable[str]) -> list[str]:
    """The words of two domains' texts, less those that are both rare and in one domain only."""
    ours, theirs = (
        Counter(term for text in texts for term in _TERM.findall(text.casefold()))
        for texts in (one, other)
    )
    common = (term for term, times in (ours + theirs).items() if times >= _RARE)
    return sorted({*common, *(ours & theirs)})


def within(vocabulary: Collection[str], text: str) -> str:
    """The text without its other words. Speaker marks and punctuation stay."""
    marks = _MARKS.split()
    kept = _TERM.sub(lambda t: t[0] * (t[0].casefold() in vocabulary or t[0] in marks), text)
    return " ".join(kept.split())
