"""Train every row of a study, each shared stage once and as many at a time as fit, and test it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, get_args

from cluster.artifacts import is_done
from cluster.places import Place, place
from cluster.progress import say
from cluster.resources import Workers
from tst_train import measures
from tst_train.inputs import Inputs, dialogues_in, find_inputs
from tst_train.metrics import describe, merit, under
from tst_train.pipeline import Run, dev_of, open_folder
from tst_train.study.definition import Plan, Study, Table, short_name
from tst_train.study.tables import Results, markdown, numbers
from tst_train.testing import addressee_parses, parses
from tst_train.training.ladder import Rung
from tst_train.training.settings import AnyStage

if TYPE_CHECKING:
    from tst_train.training.on_ray import Climber

_PRIVATE_SAMPLE = 500


def run_study(plan: Plan, *, verbose: bool = False) -> Place:
    """Returns the Markdown file of tables. A JSON file beside it has each seed's figures."""
    seeded = [(row, recipe, find_inputs(recipe)) for row in plan.rows for recipe in row.recipes]
    with open_folder(plan.base, verbose=verbose) as (_, store, session):
        tell = cache(say)
        runs = [
            (row, Run(Inputs(recipe, files, store, session, tell))) for row, recipe, files in seeded
        ]
        stages = get_args(AnyStage)
        for level, stage in enumerate(stages):
            needed: dict[Place, tuple[str, Rung]] = {}
            for row, run in runs:
                for rung in run.rungs(stage) if level <= stages.index(row.stage) else ():
                    title = f"{rung.job.title} of {row.name}, seed {rung.job.seed} "
                    needed.setdefault(rung.artifact, (title, rung))
            _train(runs[0][1], [titled for made, titled in needed.items() if not is_done(made)])
        results: Results = defaultdict(lambda: defaultdict(list))
        chosen = defaultdict(list)
        for row, run in runs:
            best = max(run.rungs(row.stage), key=lambda rung: merit(dev_of(rung.artifact)))
            chosen[row.name].append((dev_of(best.artifact), best.job.alpha))
            for table, data, found in _measure(plan.study, run, best):
                results[table, data][row.name].append(found)
        folder = place(plan.base.out) / "studies"
        (folder / f"{plan.name}.json").write_json(numbers(plan, results, chosen))
        (folder / f"{plan.name}.md").write_text(markdown(plan, results, chosen))
    return folder / f"{plan.name}.md"


def _train(run: Run, rungs: list[tuple[str, Rung]]) -> None:
    """Those that would fill only part of the cluster come last, with larger workers."""
    while rungs:
        with run.climbing(len(rungs)) as (at_once, climber):
            from cluster.crew import together

            full = len(rungs) // at_once * at_once
            now, rungs = rungs[:full], rungs[full:]
            starters = Workers(at_once, 0, 0, climber.workers.patience)
            for number in together([partial(_climb, climber, *titled) for titled in now], starters):
                title, (_, artifact) = now[number]
                say(f"{title} {describe(dev) if (dev := dev_of(artifact)) else 'done'}")


def _climb(climber: "Climber", title: str, rung: Rung) -> None:
    def report(name: str, done: float, total: float, note: str = "") -> None:
        climber.report(title, done, total, note)

    if not is_done(rung.artifact):  # a call that was lost may have run already
        replace(climber, report=report).climb(rung)


def _measure(study: Study, run: Run, rung: Rung) -> Iterator[tuple[Table, str, measures.Measures]]:
    """Each test path is scored apart. Without one, dev stands in."""
    paths = run.recipe.target.test or run.recipe.target.dev
    for path in paths:
        corpus = run.inputs.labelled(path)
        both = dialogues_in(corpus), parses(run, rung.artifact, corpus)
        gold, predicted = (list(under(study.convention, dialogues)) for dialogues in both)
        for table in ("scores", "structure", "relations"):
            if table in study.tables:
                yield table, short_name(path, paths), getattr(measures, table)(gold, predicted)
    if "addressee" in study.tables and "addressee_test" in run.inputs.files:
        yield "addressee", "", measures.addressee(*addressee_parses(run, rung))
    if "private" in study.tables and rung.job.subset:
        subset = run.selection.chosen
        step = -(-(subset / "summary.json").read_json()["selected"] // _PRIVATE_SAMPLE)
        gold = list(dialogues_in(subset / "subset", step))
        yield (
            "private",
            "",
            measures.private(gold, parses(run, run.warm_up, subset / "subset", step)),
        )
