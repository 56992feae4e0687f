"""The stages before any training: corpora as shards, the untrained model, tokenized windows."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from os.path import realpath
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from cluster.artifacts import Store, digest, parquet_files, read_parquet
from cluster.errors import UserError
from cluster.places import Place, place
from cluster.progress import say
from cluster.session import Session
from tst_train.corpora.dialogue import Dialogue, in_groups
from tst_train.corpora.download import fetch_missing
from tst_train.corpora.labels import inventory
from tst_train.corpora.prepare import SUMMARY, prepare_into
from tst_train.corpora.read import annotation_of, find_files, read
from tst_train.corpora.shards import SHARD_ROWS, from_table
from tst_train.model.settings import ModelSettings
from tst_train.model.store import Model, locate
from tst_train.model.vocabulary import refined_vocabulary
from tst_train.model.windows import save_windows
from tst_train.recipe import SAMPLE, Recipe
from tst_train.selection.leaks import fingerprints, repeats
from tst_train.training.adapt import save_guesser

_LABELLED = ("train", "dev", "test")


def find_inputs(recipe: Recipe) -> dict[str, list[Place]]:
    """The files of each corpus that the recipe uses, downloaded if need be."""
    adapts = recipe.adapt.epochs or recipe.adapt.vocabulary
    sources = recipe.target.splits() | {
        "auxiliary": recipe.auxiliary,
        "addressee_test": recipe.addressee_test if recipe.auxiliary else [],
        "adapt": recipe.adapt.corpus if adapts else [],
    }
    fetch_missing([path for paths in sources.values() for path in paths], place(recipe.data))
    files = {name: find_files(paths) for name, paths in sources.items() if paths}
    if held_out := {realpath(file.uri) for file in files.get("addressee_test", ())}:
        files["auxiliary"] = [f for f in files["auxiliary"] if realpath(f.uri) not in held_out]
        if not files["auxiliary"]:
            raise UserError(
                "addressee_test holds every auxiliary file, so none is left to train on"
            )
    return files


def dialogues_in(folder: Place, step: int = 1) -> Iterator[Dialogue]:
    """Stream a folder of shards."""
    return islice(read(parquet_files(folder)), 0, None, step)


def content_of(model: Place) -> str:
    """What a model is known by: its folder's content, or its name on the Hub."""
    files = [model / name for name in model.files() if "/" not in name]
    return digest(files) if files else str(model)


class Inputs:
    """Each is an artifact. `corpora` has train and dev, and what else `find_inputs` found."""

    def __init__(
        self,
        recipe: Recipe,
        files: dict[str, list[Place]],
        store: Store,
        session: Session,
        tell: Callable[[str], None] = say,
    ) -> None:
        self.recipe, self.store, self.session, self.tell = recipe, store, session, tell
        self.files = files
        self.corpora = {name: self._prepare(name, paths) for name, paths in files.items()}
        self.held_out = {name: self.corpora[name] for name in ("dev", "test") if name in files}

    def labelled(self, path: str) -> Place:
        """One of the target's dev or test paths, as shards of its own."""
        return self._prepare(
            "test" if path in self.recipe.target.test else "dev", find_files([path])
        )

    @cached_property
    def held_out_text(self) -> pa.Array:
        """The fingerprints of dev and test."""
        shards = (file for folder in self.held_out.values() for file in parquet_files(folder))
        return fingerprints(map(read_parquet, shards))

    def _prepare(self, name: str, files: list[Place]) -> Place:
        cuts = None if name in _LABELLED else self.recipe.irc_cuts
        limit = self.recipe.target.limit if name == "train" else None
        columns = self.recipe.columns.model_dump(exclude_none=True)
        content = digest([*files, *filter(None, map(annotation_of, files))])
        # Scores name each auxiliary example's file, so there the paths are an input too.
        names = list(map(str, files)) if name == "auxiliary" else None

        def build(folder: Path) -> None:
            prepare_into(files, folder, cuts, columns, limit)
            if name in _LABELLED and not inventory(dialogues_in(place(folder))):
                raise UserError(f"target.{name} has no relation labels: {files[0]}")

        where = partial(self.session.offload, reads=files) if name == "auxiliary" else None
        inputs = content, cuts, columns, names, *filter(None, [limit])
        folder = self.store.make("corpus", *inputs, build=build, where=where)
        self.tell(f"{name.partition('_')[0]:<12}{(folder / SUMMARY).read_json()['summary']}")
        return folder

    @cached_property
    def start(self) -> Place:
        """The model to train: `init`, or the encoder under a new head. The driver fetches it."""
        recipe, train = self.recipe, self.corpora["train"]
        toy = all(Path(path).is_relative_to(SAMPLE) for path in recipe.target.train)
        origin = locate(recipe.init) if recipe.init else place(recipe.encoder)
        other = self.corpora["adapt"] if recipe.adapt.vocabulary else None

        def build(folder: Path) -> None:
            labels = inventory(dialogues_in(train))
            if recipe.init:
                model = Model.load(origin)
                model.add_labels(labels)
                if not set(recipe.model) <= {*ModelSettings(), *model.settings}:
                    raise UserError("`init` fixes the model's shape; leave out the model.* keys")
            else:
                with origin.reading() as path:
                    model = Model.from_encoder(str(path), recipe.model, labels, recipe.seed)
            if other:
                texts = ((t for d in dialogues_in(c) for t in d.texts) for c in (train, other))
                model.windower.vocabulary = frozenset(refined_vocabulary(*texts))
            model.toy = toy
            model.save(folder / "model")

        inputs = content_of(origin), recipe.model, train, recipe.seed, other
        return self.store.make("start", *inputs, build=build)

    @cached_property
    def adaptation(self) -> Place:
        """What `adapt.epochs` trains on: the target, and the other domain less held-out text."""
        recipe, start = self.recipe, self.start
        train, other = self.corpora["train"], self.corpora.get("adapt")

        def build(folder: Path) -> None:
            with place(recipe.encoder).reading() as path:
                save_guesser(str(path), folder, recipe.seed)
            shards = map(read_parquet, parquet_files(other) if other else ())
            unseen = (from_table(s.filter(~repeats(s, self.held_out_text))) for s in shards)
            bare = (
                replace(d, links=[])
                for d in chain(dialogues_in(train), chain.from_iterable(unseen))
            )
            cut = Model.load(start / "model").windower
            windows = (cut(group, auxiliary=True) for group in in_groups(bare, SHARD_ROWS))
            save_windows(windows, folder / "train.arrow")

        return self.store.make("texts", start, other, self.held_out, build=build)

    @cached_property
    def target(self) -> Place:
        """The target's train and dev splits, tokenized."""
        return self._windows(auxiliary=False, train=self.corpora["train"], dev=self.corpora["dev"])

    def subset(self, chosen: Place) -> Place:
        """A selection's examples, tokenized."""
        return self._windows(auxiliary=True, train=chosen)

    def _windows(self, *, auxiliary: bool, **corpora: Place) -> Place:
        start = self.start

        def build(folder: Path) -> None:
            cut = Model.load(start / "model").windower
            for name, corpus in corpora.items():
                groups = in_groups(
                    dialogues_in(corpus / "subset" if auxiliary else corpus), SHARD_ROWS
                )
                save_windows(
                    (cut(g, auxiliary=auxiliary) for g in groups), folder / f"{name}.arrow"
                )
            if cut.shortened:
                say(f"{'tokenize':<12}long units read only in part: {cut.shortened:,}")

        where = self.session.offload if auxiliary else None
        return self.store.make("windows", start, corpora, build=build, where=where)
