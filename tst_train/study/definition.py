"""What a study's YAML file says, and the recipes that it stands for."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from cluster.errors import UserError
from cluster.settings import Settings
from tst_train.metrics import Convention
from tst_train.recipe import DISCOURSE, Recipe, load_recipe, read_mapping, split_arguments
from tst_train.training.settings import Stage

STUDIES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
Table = Literal["scores", "structure", "relations", "addressee", "private"]


class Variant(Settings):
    """A row: the model of one stage, under some settings of its own."""

    stage: Stage = "warm_up"
    settings: dict[str, Any] = {}
    each_source: bool = False  # a row for each auxiliary path or, of a single path, each IRC cut


class Study(Settings):
    """A study's file."""

    title: str = ""
    recipe: str = "stac"
    settings: dict[str, Any] = {}
    variants: Annotated[dict[str, Variant], Field(min_length=1)]
    claims: list[tuple[str, str]] = []  # (better, worse); by default, each row against the first
    tables: list[Table] = ["scores"]
    convention: Convention = "shi-huang"
    paper: dict[Table, dict[str, dict[str, list[float]]]] = {}  # by test corpus, then by row


@dataclass(frozen=True)
class Row:
    """A variant's recipe for each seed."""

    name: str
    stage: Stage
    recipes: list[Recipe]


@dataclass(frozen=True)
class Plan:
    """A study, checked and spelt out."""

    name: str
    study: Study
    base: Recipe
    rows: list[Row]


def load_study(
    name: str,
    arguments: Sequence[str] = (),
    out: str | Path | None = None,
    seeds: int = 3,
    only: Sequence[str] = (),
) -> Plan:
    """The plan for `NAME [RECIPE] [KEY=VALUE ...]`, of the variants in `only` if it names any.

    A variant's own settings beat the arguments.
    """
    path = STUDIES.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"{name} is neither a study file nor a study ({', '.join(STUDIES)})")
    try:
        study = Study.model_validate(read_mapping(path, name))
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{name}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    for unknown in (title for title in only if title not in study.variants):
        known = ", ".join(map(repr, study.variants))
        raise UserError(f"{name} has no variant {unknown!r}; it has {known}")
    recipe_name, overrides = split_arguments(arguments, study.recipe)

    def recipe(settings: Mapping[str, Any]) -> Recipe:
        given = [*_typed(study.settings), *overrides, *_typed(settings)]
        return load_recipe([recipe_name, *given], out)

    base, rows = recipe({}), []
    if base.task != DISCOURSE or base.tune.space:
        raise UserError("a study compares parsers, and searches only tune.alphas, not tune.space")
    names: dict[str, list[str]] = {title: [] for title in study.variants}
    for title, variant in study.variants.items():
        if only and title not in only:
            continue
        own = recipe(variant.settings)
        if variant.stage != "warm_up" and not own.auxiliary:
            raise UserError(f"{title} needs auxiliary data, but `auxiliary` is empty")
        for row, source in _sources(own) if variant.each_source else [(title, {})]:
            seeded = (source | {"seed": (own.seed + n) % 2**32} for n in range(seeds))
            names[title].append(row)
            rows.append(Row(row, variant.stage, [own.model_copy(update=u) for u in seeded]))
    for claimed in {row for claim in study.claims for row in claim} - study.variants.keys():
        raise UserError(f"{name}: a claim names {claimed!r}, which is no variant")
    claims = [(a, b) for one, other in study.claims for a in names[one] for b in names[other]]
    if not study.claims:
        claims = [(row.name, rows[0].name) for row in rows[1:]]
    return Plan(path.stem, study.model_copy(update={"claims": claims}), base, rows)


def short_name(path: str, others: Sequence[str] = ()) -> str:
    """A path's last two parts; all of it, if another ends in the same."""
    end = "/".join(path.split("/")[-2:])
    return path if any(other != path and other.endswith(f"/{end}") for other in others) else end


def _typed(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]


def _sources(recipe: Recipe) -> Iterator[tuple[str, dict[str, Any]]]:
    if len(paths := recipe.auxiliary) > 1:
        return ((short_name(path, paths), {"auxiliary": [path]}) for path in paths)
    return ((f"cut {cut}", {"irc_cuts": [cut]}) for cut in recipe.irc_cuts)
