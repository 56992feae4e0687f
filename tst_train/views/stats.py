"""`rltst stats` as a page of bar charts. A section's charts share their rows and their scale."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tst_train.corpora.labels import label_key
from tst_train.corpora.stats import Stats, relations
from tst_train.views.pages import template


def stats_page(corpora: Mapping[str, Stats]) -> str:
    """Sizes, vocabulary overlap and relations, side by side."""
    sizes = {name: Counter(map(_span, stats.sizes.elements())) for name, stats in corpora.items()}
    spans = list(dict.fromkeys(map(_span, sorted(n for s in corpora.values() for n in s.sizes))))
    labels = list(relations(sum((stats.labels for stats in corpora.values()), Counter())))
    spelling = {label_key(label): label for label in labels}
    by_size, by_words, by_relation = {}, {}, {}
    for name, stats in corpora.items():
        by_size[name] = _rows(sizes[name], spans, stats.sizes.total())
        others = {
            n: len(stats.words.keys() & s.words.keys()) for n, s in corpora.items() if n != name
        }
        by_words[name] = _rows(others, others, len(stats.words))
        own = Counter({spelling[label_key(n)]: k for n, k in relations(stats.labels).items()})
        by_relation[name] = _rows(own, labels, own.total())
    sections = [
        ("Units in a dialogue", "Dialogues", by_size),
        ("Distinct words that another corpus has too", "Words", by_words),
        ("Relations", "Links", by_relation),
    ]
    return template("views/stats.html.jinja").render(corpora=corpora, sections=sections)


def _span(size: int) -> str:
    """Sizes are grouped by powers of two."""
    top = 1 << (size - 1).bit_length()
    return str(size) if size < 3 else f"{top // 2 + 1:,} to {top:,}"


def _rows(counts: Mapping[str, int], names: Iterable[str], total: int) -> list[dict[str, Any]]:
    return [
        {"name": name, "count": counts[name], "percent": 100 * counts[name] / total}
        for name in (names if total else ())
    ]
