"""Each output format, as a stream of text made from a stream of parsed dialogues."""

import csv
import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import msgspec

from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.json_formats import discourse_json
from tst_train.corpora.tables import EXPORTED, guarded

_DEEPEST = 10
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """On one line, with nothing in it that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def as_json_lines(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """Discourse JSON Lines."""
    return (msgspec.json.encode(discourse_json(d)).decode() + "\n" for d in dialogues)


def as_csv(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """A row for each unit. It can be corrected in a spreadsheet, and read back as a target."""
    yield ",".join(EXPORTED) + "\r\n"
    used: set[str] = set()
    for number, dialogue in enumerate(dialogues, 1):
        name = str(dialogue.id).strip() if dialogue.id not in (None, "") else str(number)
        while name in used:  # real ids repeat, and would then be read back as one dialogue
            name += f" ({number})"
        used.add(name)
        links = defaultdict(list)
        for parent, child, label, chance in dialogue.scored_links():
            links[child].append((str(parent), label or "", "" if chance is None else str(chance)))
        csv.writer(rows := io.StringIO()).writerows(
            (guarded(name), unit, *map(guarded, (*said, *map(";".join, cells))))
            for unit, said in enumerate(zip(dialogue.speakers, dialogue.texts, strict=True))
            for cells in [zip(*links.get(unit, [("", "", "")]), strict=True)]
        )
        yield rows.getvalue()


def tree(dialogue: Dialogue) -> str:
    """Replies under their last parent. A long chain starts again at the margin."""
    children: dict[int, list[int]] = defaultdict(list)
    notes: dict[int, str] = {}
    for parent, child, label, chance in reversed(list(dialogue.scored_links())):
        note = f"{visible(label or 'link')}{'' if chance is None else f' {chance:.0%}'}"
        if child in notes:
            notes[child] += f" [also {parent}: {note}]"
        else:
            children[parent].insert(0, child)
            notes[child] = f"  [{note}]"
    lines: list[str] = []
    tops = [(unit, "") for unit in range(len(dialogue.texts)) if unit not in notes]
    for top, origin in tops:  # it grows meanwhile
        stack = [(top, origin, "")]
        while stack:
            unit, branch, margin = stack.pop()
            said = visible(f"{dialogue.speakers[unit]}: {dialogue.texts[unit]}")
            lines.append(f"{branch}{unit} {said}{notes.get(unit, '')}\n")
            if len(margin) == 3 * _DEEPEST:
                tops += [(child, f"{unit} ─ ") for child in children[unit]]
                continue
            for child in reversed(children[unit]):
                fork, below = ("└─ ", "   ") if child == children[unit][-1] else ("├─ ", "│  ")
                stack.append((child, margin + fork, margin + below))
    return "".join(lines)


def as_trees(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """A tree for each dialogue, with a blank line between."""
    for number, dialogue in enumerate(dialogues):
        title = "" if dialogue.id is None else f"# {visible(str(dialogue.id))}\n"
        yield "\n" * bool(number) + title + tree(dialogue)


def _quoted(text: str) -> str:
    lines = textwrap.wrap(visible(text), 48) or [""]
    escaped = (re.sub(r'["\\]', r"\\\g<0>", line).replace("&", "&amp;") for line in lines)
    return '"' + '" + "'.join(f"{line}\\l" for line in escaped) + '"'  # Graphviz limits a string


def as_dot(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """One Graphviz graph, with a box round each dialogue."""
    yield "digraph parses {\n  node [shape=box, style=rounded]\n"
    for n, dialogue in enumerate(dialogues):
        title = n + 1 if dialogue.id is None else dialogue.id
        yield f"  subgraph cluster_{n} {{\n    label={_quoted(str(title))}\n"
        for unit, (speaker, text) in enumerate(zip(dialogue.speakers, dialogue.texts, strict=True)):
            yield f"    u{n}_{unit} [label={_quoted(f'{speaker}: {text}')}]\n"
        for parent, child, label, chance in dialogue.scored_links():
            yield f"    u{n}_{parent} -> u{n}_{child} [label={_quoted(f'{label} {chance:.0%}')}]\n"
        yield "  }\n"
    yield "}\n"


def as_html(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """A self-contained page of arcs beside each chat."""
    from tst_train.views.pages import template

    return template("views/parses.html.jinja").generate(dialogues=dialogues)


FORMATS: dict[str, Callable[[Iterable[Dialogue]], Iterator[str]]] = {
    "jsonl": as_json_lines,
    "tree": as_trees,
    "csv": as_csv,
    "dot": as_dot,
    "html": as_html,
}
