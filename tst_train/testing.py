"""A stage's parses of held-out dialogues. They are an artifact, so each is made once."""

from pathlib import Path

from cluster.device import find_device
from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.shards import write_shards
from tst_train.inputs import dialogues_in
from tst_train.model.store import Model
from tst_train.parser import Parser
from tst_train.pipeline import Run
from tst_train.training.ladder import Rung


def parses(
    run: Run, stage: Place, corpus: Place, step: int = 1, *, addressee: bool = False
) -> list[Dialogue]:
    """Every `step`th dialogue, linked by the stage's link classifier or its addressee one."""

    def build(folder: Path) -> None:
        model = Model.load(stage / "model", find_device())
        if addressee:
            model.network.head.link = model.network.head.addressee
        write_shards(Parser(model).annotate(dialogues_in(corpus, step)), folder)

    inputs = stage, corpus.uri.removeprefix(run.store.root.uri), step, addressee
    made = run.store.make("parses", *inputs, build=build, where=run.session.offload)
    return list(dialogues_in(made))


def addressee_parses(run: Run, rung: Rung) -> tuple[list[Dialogue], list[Dialogue]]:
    """`addressee_test`, and its parses. A warm-up has trained only its link classifier."""
    corpus = run.inputs.corpora["addressee_test"]
    found = parses(run, rung.artifact, corpus, addressee=bool(rung.job.subset))
    return list(dialogues_in(corpus)), found
