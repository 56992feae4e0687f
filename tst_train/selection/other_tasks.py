"""The stages of `rltst select` for a task whose examples are rows of a table, not dialogues."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from cluster.artifacts import Store, digest, is_done, read_shards
from cluster.errors import UserError
from cluster.places import Place, place
from cluster.progress import say
from cluster.session import Session
from rl_select.classification import TextClassification
from rl_select.classifier import fit_classifier
from rl_select.policy import TASK_FOLDER
from rl_select.pool import ORIGIN
from rl_select.pretrained import load_encoder
from rl_select.repeats import TextColumn, as_text
from rl_select.selection import Selection, saved_selector, select
from tst_train.corpora.records import tables, write_tables
from tst_train.corpora.tables import find_roles
from tst_train.inputs import content_of
from tst_train.recipe import CLASSIFICATION, Recipe
from tst_train.selection.own_task import WithText, find_class


class TableRun:
    """Reads each split in its own columns, builds the task, and selects."""

    def __init__(
        self, recipe: Recipe, files: dict[str, list[Place]], store: Store, session: Session
    ) -> None:
        self.recipe, self.store, self.session = recipe, store, session
        self.columns = recipe.columns.model_dump(exclude_none=True)
        self.needed = ("text", "label") if recipe.task == CLASSIFICATION else ()
        _, self.names = next(self._read(files["auxiliary"][0], self.needed))
        self.splits = {split: self._prepare(split, paths) for split, paths in files.items()}

    def _read(
        self, file: Place, needed: Sequence[str]
    ) -> Iterator[tuple[pa.Table, dict[str, str]]]:
        """Its tables, and the name of the column that has each role."""
        roles = None
        for table in tables(file, self.columns, needed):
            yield table, (roles := self._roles(table, file, needed, needed or ["text"]))
        if roles is None:
            raise UserError(f"{file}: no rows found")

    def _roles(
        self, table: pa.Table, file: Place, needed: Sequence[str], wanted: Sequence[str]
    ) -> dict[str, str]:
        try:
            found = find_roles(table.column_names, self.columns, needed, wanted)
        except ValueError as error:
            raise UserError(f"{file}: {error}") from error
        return {role: table.column_names[n] for role, n in found.items()}

    def _prepare(self, split: str, files: list[Place]) -> Place:
        """Every file's text and label columns get the names that the pool's first file has."""
        pool, needed = split == "auxiliary", self.needed[: 1 if split == "test" else None]

        def parts() -> Iterator[pa.Table]:
            for file in files:
                start = 0
                for table, roles in self._read(file, needed):
                    if pool:
                        table = self._with_origin(table, file, start)
                    start += len(table)
                    same = {name: self.names.get(role, name) for role, name in roles.items()}
                    yield table.rename_columns(same)

        inputs = digest(files), self.columns, self.names, needed, pool and list(map(str, files))
        return self.store.make("table", *inputs, build=lambda to: write_tables(parts(), to))

    def _with_origin(self, table: pa.Table, file: Place, start: int) -> pa.Table:
        name = self._roles(table, file, (), ["id"]).get("id")
        ids = as_text(table[name]) if name else pa.nulls(len(table), pa.string())
        parts = [str(file)] * len(table), range(start, start + len(table)), ids
        return table.append_column(
            ORIGIN, pa.StructArray.from_arrays(parts, ["source", "row", "id"])
        )

    def table(self, split: str) -> pa.Table:
        """A whole split."""
        return read_shards(self.splits[split])

    @cached_property
    def _text(self) -> TextColumn | None:
        held_out = [self.table(split) for split in ("dev", "test") if split in self.splits]
        name = self.names.get("text")
        with_text = [table for table in held_out if name in table.column_names]
        return TextColumn(name, with_text) if name and with_text else None

    @cached_property
    def task(self) -> tuple[Any, object]:
        """The task, and what it was made from."""
        recipe = self.recipe
        if recipe.task != CLASSIFICATION:
            kind, code = find_class(recipe.task)
            task = kind(self.table("train"), self.table("dev"))
            origin = recipe.task, digest(map(place, code)), self.splits["train"]
            return WithText(task, self._text) if self._text else task, origin
        text, label = self.names["text"], self.names["label"]
        saved = recipe.select.selector
        made = saved_selector(saved, self.store) if saved else self._classifier([text, label])
        assert self._text
        folder = made / TASK_FOLDER if saved else made
        return TextClassification(folder, self._text, label, self.table("dev")), made

    def _classifier(self, columns: list[str]) -> Place:
        """The driver fetches the encoder, and a worker fits: so `fit` must not hold `self`."""
        origin, splits = place(self.recipe.encoder), (self.splits["train"], self.splits["dev"])
        inputs = content_of(origin), *splits
        if is_done(made := self.store.artifact("classifier", *inputs)):
            return made

        def fetch(folder: Path) -> None:
            with origin.reading() as path:
                for part in load_encoder(str(path)):
                    part.save_pretrained(folder)

        def fit(folder: Path) -> None:
            train, dev = (read_shards(split).select(columns) for split in splits)
            with encoder.reading() as path:
                say(f"{'classifier':<12}{fit_classifier(str(path), train, dev, folder)}")

        encoder = self.store.make("encoder", inputs[0], build=fetch)
        self.store.make("classifier", *inputs, build=fit, where=self.session.offload)
        encoder.remove()  # the classifier holds a copy
        return made

    @cached_property
    def selection(self) -> Selection:
        """The pool, scored and chosen."""
        task, origin = self.task
        selection = select(
            task,
            self.splits["auxiliary"],
            self.recipe.select,
            inputs=(origin, self.splits["dev"], self.splits.get("test")),
            store=self.store,
            session=self.session,
            seed=self.recipe.seed,
        )
        unusable = "no text or no known label" if self.needed else "not eligible"
        say(f"{'select':<12}{selection.describe(unusable)}")
        return selection
