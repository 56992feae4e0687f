"""HTML templates, which escape all that is put in them, and the layout of a dialogue's arcs."""

import zlib
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.labels import label_key

_WIDEST = 7


class Arc(NamedTuple):
    """A link. Its `level` is higher than that of any arc within it, up to a limit."""

    parent: int
    child: int
    label: str | None
    probability: float | None
    level: int
    hue: int


def arcs(dialogue: Dialogue) -> dict[int, list[Arc]]:
    """The arcs that end at each unit."""
    highest = [0] * len(dialogue.texts)  # beside the gap below each unit
    found: dict[int, list[Arc]] = {}
    for link in sorted(dialogue.scored_links(), key=lambda link: abs(link[0] - link[1])):
        low, high = sorted(link[:2])
        level = min(max(highest[low:high], default=0) + 1, _WIDEST)
        highest[low:high] = [level] * (high - low)
        hue = zlib.crc32(label_key(link[2] or "").encode()) % 360
        found.setdefault(link[1], []).append(Arc(*link, level, hue))
    return found


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tst_train", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["arcs"] = arcs
    return environment


def template(name: str) -> Template:
    """A template, by its path in the package."""
    return _environment().get_template(name)
