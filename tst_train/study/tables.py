"""A study's results as Markdown and as JSON."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tst_train.intervals import difference, mean_and_spread, paired_interval, percents
from tst_train.measures import Measures
from tst_train.metrics import Scores
from tst_train.study.definition import Plan, Table
from tst_train.views.formats import visible

FORMAT = "rltst-study/1"
Rows = dict[str, list[Measures]]
"""Each row's measures for each seed."""
Results = dict[tuple[Table, str], Rows]
"""By kind of table, and by the file that was tested on."""
Chosen = Mapping[str, Sequence[tuple[Scores, float | None]]]
"""Each row's dev scores and α, for each seed."""

_TITLES = {
    "scores": "F1",
    "structure": "Gold links found, between two speakers (shared) and within one (private)",
    "relations": "F1 by relation, with gold's count",
    "addressee": "Addressees found in held-out auxiliary dialogues",
    "private": "Auxiliary links that the parser trained on the target alone does not draw",
}
_CONVENTIONS = {
    "shi-huang": "Shi and Huang's convention.",
    "one-parent": "One parent a unit, as Liu and Chen score; dev is in Shi and Huang's convention.",
}


def numbers(plan: Plan, results: Results, chosen: Chosen) -> dict[str, Any]:
    """Each seed's figures, and the settings of each row's first."""
    return {
        "format": FORMAT,
        "convention": plan.study.convention,
        "rows": {
            row.name: {
                "stage": row.stage,
                "seeds": [recipe.seed for recipe in row.recipes],
                "dev": [dev for dev, _ in chosen[row.name]],
                "alpha": [alpha for _, alpha in chosen[row.name]],
                "settings": row.recipes[0].model_dump(mode="json"),
            }
            for row in plan.rows
        },
        "tables": [
            {
                "table": table,
                "data": data,
                "rows": {
                    row: {name: _percents(seeds, name).tolist() for name in seeds[0]}
                    for row, seeds in rows.items()
                },
            }
            for (table, data), rows in results.items()
        ],
    }


def markdown(plan: Plan, results: Results, chosen: Chosen) -> str:
    """Each table, followed by its claims."""
    seeds = [str(recipe.seed) for recipe in plan.rows[0].recipes]
    spread = f": the mean and standard deviation over seeds {', '.join(seeds)}"
    parts = [
        f"# {_text(plan.study.title or plan.name)}",
        f"Percent{spread if seeds[1:] else f', with seed {seeds[0]}'}. "
        f"{_CONVENTIONS[plan.study.convention]} Brackets hold a 95% paired bootstrap interval, "
        + (
            "over dialogues and seeds."
            if seeds[1:]
            else "over dialogues, without the seed's noise."
        ),
    ]
    for (table, data), rows in results.items():
        corpus = (data or next(iter(results))[1]).partition("/")[0]
        paper = plan.study.paper.get(table, {}).get(corpus, {})
        names = list(dict.fromkeys(name for own in rows.values() for name in own[0]))
        columns = {"Variant": list(rows)} | {
            name: [mean_and_spread(_percents(own, name)) for own in rows.values()] for name in names
        }
        if paper:
            columns["The paper"] = [" / ".join(map(str, paper.get(row, ()))) for row in rows]
        if table == "scores":
            columns["Dev"] = [_dev(chosen[row]) for row in rows]
        lines = [[name, *cells] for name, cells in columns.items()]
        parts += [
            f"## {_TITLES[table]}" + f": {_text(data)}" * bool(data),
            _table(lines if table == "relations" else list(zip(*lines, strict=True))),
        ]
        if table not in ("relations", "private") and (claims := list(_claims(plan, rows, names))):
            parts.append(_table([["Claim", *names], *claims]))
    return "\n\n".join(parts) + "\n"


def verdict(one: np.ndarray, other: np.ndarray) -> str:
    """Whether the tally `one` beats `other`."""
    if one.shape != other.shape:
        return "not on the same dialogues"
    low, high = paired_interval(one, other)
    word = "holds" if low > 0 else "reversed" if high < 0 else "within noise"
    return f"{difference(one, other)} {word}"


def _claims(plan: Plan, rows: Rows, names: list[str]) -> Iterator[list[str]]:
    for claim in plan.study.claims:
        if rows.keys() >= set(claim):
            both = ([np.stack([s[name] for s in rows[row]]) for row in claim] for name in names)
            yield [" beats ".join(claim), *(verdict(*tallies) for tallies in both)]


def _percents(seeds: list[Measures], name: str) -> np.ndarray:
    return np.concatenate([percents(own[name][None]) for own in seeds])


def _dev(seeds: Sequence[tuple[Scores, float | None]]) -> str:
    link, both = (np.mean([dev[name] for dev, _ in seeds]) for name in ("link_f1", "link_rel_f1"))
    alphas = ", ".join(f"{alpha:g}" for _, alpha in seeds if alpha)
    return f"{link:.1f} / {both:.1f}" + f" at α = {alphas}" * bool(alphas)


def _text(text: str) -> str:
    """Labels and file names must not turn into markup, links or images."""
    return re.sub(r"[\\|<`*]|(?<=\])\(", r"\\\g<0>", visible(text))


def _table(lines: Sequence[Sequence[str]]) -> str:
    header, *rest = ("| " + " | ".join(map(_text, line)) + " |" for line in lines)
    return "\n".join([header, "|---" * len(lines[0]) + "|", *rest])
