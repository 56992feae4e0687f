"""Relation labels: which spellings are one label, and the inventory that a corpus holds."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from tst_train.corpora.dialogue import Dialogue

_SHORT_FORMS = {
    "qap": "questionanswerpair",
    "qelab": "questionelaboration",
    "clarificationq": "clarificationquestion",
    "acknowledgment": "acknowledgement",
}


@lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """What all spellings of a label share: `QAP` and `Question-answer_pair` give the same key."""
    key = re.sub(r"[\s_-]+", "", label.casefold())
    return _SHORT_FORMS.get(key, key)


def inventory(dialogues: Iterable[Dialogue]) -> list[str]:
    """Every label in `dialogues`, once, in its commonest spelling."""
    spellings = Counter(label for d in dialogues for _, _, label in d.links if label)
    names: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        names.setdefault(label_key(spelling), spelling)
    return [names[key] for key in sorted(names)]
