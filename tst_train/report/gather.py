"""Test the winner, and gather a finished run's facts. The costly ones are artifacts."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from cluster.artifacts import parquet_files, seconds_of
from cluster.device import find_device
from cluster.places import Place, place
from tst_train.corpora.labels import label_key
from tst_train.inputs import dialogues_in
from tst_train.model.store import Model
from tst_train.parser import Parser
from tst_train.pipeline import Run
from tst_train.report import facts
from tst_train.report.page import FORMAT
from tst_train.training.stage import IMPORTANCE


def gather(run: Run, winner: Place) -> dict[str, Any]:
    """report.json's content. `parses` are of the test split, or of dev if there is none."""
    corpora, held_out = run.inputs.corpora, run.inputs.held_out
    split = list(held_out)[-1]

    def test(folder: Path) -> None:
        train = dialogues_in(corpora["train"])
        labels = Counter(label_key(name) for d in train for _, _, name in d.links if name)
        gold = {name: list(dialogues_in(corpus)) for name, corpus in held_out.items()}
        predicted = list(Parser(Model.load(winner / "model", find_device())).annotate(gold[split]))
        found = {
            "parses": facts.parse_facts(gold[split], predicted),
            "baseline": {
                n: facts.attach_to_previous(g, labels.most_common(1)[0][0]) for n, g in gold.items()
            },
        }
        place(folder / "facts.json").write_json(found)

    tested = run.store.make("test", winner, held_out, build=test, where=run.session.offload)
    times = defaultdict(float, prepare=sum(map(seconds_of, corpora.values())))
    for artifact, (job, _) in run.made.items():
        times[job.stage] += seconds_of(artifact)
        if job.stage == "warm_up" and run.recipe.auxiliary and "select" not in times:
            parts = filter(None, vars(run.selection).values())
            times["select"] = sum(map(seconds_of, parts))
    multitask = run.best("multitask")
    return (tested / "facts.json").read_json() | {
        "format": FORMAT,
        "split": split,
        "toy": (winner / "model" / "parser.json").read_json()["toy"],
        "selection": _selection(run) if run.recipe.auxiliary else None,
        "overlap": multitask and facts.mask_overlap(multitask.artifact / IMPORTANCE),
        "seconds": {**times, "test": seconds_of(tested)},
        "versions": facts.versions(),
    }


def _selection(run: Run) -> dict[str, Any]:
    chosen, selector, pool = (
        run.selection.chosen,
        run.selection.selector,
        run.inputs.corpora["auxiliary"],
    )

    def build(folder: Path) -> None:
        found = facts.pool_facts(parquet_files(pool), chosen / "scores")
        place(folder / "facts.json").write_json(found)

    made = run.store.make("examples", chosen, build=build, where=run.session.offload)
    history = (selector / "history.json").read_json() if selector else []
    return (
        (chosen / "summary.json").read_json()
        | (made / "facts.json").read_json()
        | {"history": history}
    )
