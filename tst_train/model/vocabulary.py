"""Liu and Chen's vocabulary refinement: the encoder does not read one domain's rare words."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

_WORD = re.compile(r"\w+")
_RARE = 20


def refined_vocabulary(one: Iterable[str], other: Iterable[str]) -> list[str]:
    """The words of two domains' texts, less those that are both rare and in one domain only."""
    ours, theirs = (
        Counter(word.casefold() for text in texts for word in _WORD.findall(text))
        for texts in (one, other)
    )
    common = (word for word, times in (ours + theirs).items() if times >= _RARE)
    return sorted({*common, *(ours & theirs)})


def within(vocabulary: Collection[str], text: str) -> str:
    """The text without its other words. Punctuation stays."""
    kept = _WORD.sub(lambda word: word[0] if word[0].casefold() in vocabulary else "", text)
    return " ".join(kept.split())
