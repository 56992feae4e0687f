"""The stages before any training: corpora as shards, the untrained model, tokenized windows."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from cluster.artifacts import Store, digest, parquet_files
from cluster.errors import UserError
from cluster.places import Place, place
from cluster.progress import say
from cluster.session import Session
from tst_train.corpora.dialogue import Dialogue, in_groups
from tst_train.corpora.labels import inventory
from tst_train.corpora.prepare import SUMMARY, prepare_into
from tst_train.corpora.read import annotation_of, read
from tst_train.corpora.shards import SHARD_ROWS
from tst_train.model.settings import ModelSettings
from tst_train.model.store import Model, locate
from tst_train.model.windows import save_windows
from tst_train.recipe import SAMPLE, Recipe


def dialogues_in(folder: Place) -> Iterator[Dialogue]:
    """Stream a folder of shards."""
    return read(parquet_files(folder))


def content_of(model: Place) -> str:
    """What a model is known by: its folder's content, or its name on the Hub."""
    files = [model / name for name in model.files() if "/" not in name]
    return digest(files) if files else str(model)


class Inputs:
    """Each is an artifact. `corpora` has train and dev, and may have test and auxiliary."""

    def __init__(
        self, recipe: Recipe, files: dict[str, list[Place]], store: Store, session: Session
    ) -> None:
        self.recipe, self.store, self.session = recipe, store, session
        self.corpora = {name: self._prepare(name, paths) for name, paths in files.items()}
        self.held_out = {name: self.corpora[name] for name in ("dev", "test") if name in files}

    def _prepare(self, name: str, files: list[Place]) -> Place:
        cuts = self.recipe.irc_cuts if name == "auxiliary" else None
        columns = self.recipe.columns.model_dump(exclude_none=True)
        content = digest([*files, *filter(None, map(annotation_of, files))])
        # Scores name each auxiliary example's file, so there the paths are an input too.
        names = list(map(str, files)) if name == "auxiliary" else None

        def build(folder: Path) -> None:
            prepare_into(files, folder, cuts, columns)
            if name != "auxiliary" and not inventory(dialogues_in(place(folder))):
                raise UserError(f"target.{name} has no relation labels: {files[0]}")

        where = partial(self.session.offload, reads=files) if name == "auxiliary" else None
        folder = self.store.make("corpus", content, cuts, columns, names, build=build, where=where)
        say(f"{name:<12}{(folder / SUMMARY).read_json()['summary']}")
        return folder

    @cached_property
    def start(self) -> Place:
        """The model to train: `init`, or the encoder under a new head. The driver fetches it."""
        recipe, train = self.recipe, self.corpora["train"]
        toy = all(Path(path).is_relative_to(SAMPLE) for path in recipe.target.train)
        origin = locate(recipe.init) if recipe.init else place(recipe.encoder)

        def build(folder: Path) -> None:
            labels = inventory(dialogues_in(train))
            if recipe.init:
                model = Model.load(origin)
                model.add_labels(labels, recipe.seed)
                if recipe.model not in (ModelSettings(), model.settings):
                    raise UserError("`init` fixes the model's shape; leave out the model.* keys")
            else:
                with origin.reading() as path:
                    model = Model.from_encoder(str(path), recipe.model, labels, recipe.seed)
            model.toy = toy
            model.save(folder / "model")

        inputs = content_of(origin), recipe.model, train, recipe.seed
        return self.store.make("start", *inputs, build=build)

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
