"""Preparing a parser for another domain, and for a smaller target."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

from tests.helpers import jsonl, sample, silent
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.json_formats import discourse_json
from tst_train.inputs import dialogues_in
from tst_train.model.batch import Batch
from tst_train.model.settings import ModelSettings
from tst_train.model.store import Model
from tst_train.model.vocabulary import refined_vocabulary, within
from tst_train.model.windows import load_windows
from tst_train.pipeline import open_run
from tst_train.recipe import load_recipe
from tst_train.training.adapt import GuessingNetwork, save_guesser


def test_refinement_drops_words_that_are_rare_and_not_shared():
    vocabulary = refined_vocabulary(["Wheat " * 20, "ore " * 19, "thanks"], ["THANKS", "grub"])
    assert vocabulary == ["thanks", "wheat"]
    assert within(vocabulary, "Thanks: ore, wheat or grub?") == "Thanks: , wheat ?"


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_the_guesser_is_the_encoders_own(make_encoder, kind, tmp_path):
    folder = make_encoder(kind)
    stock = AutoModelForMaskedLM.from_pretrained(folder).eval()
    stock.save_pretrained(folder)
    save_guesser(folder, tmp_path, 0)
    model = Model.from_encoder(folder, ModelSettings(width=32), ["a"], 0)
    network = GuessingNetwork(model, load_file(tmp_path / "guesser.safetensors")).eval()
    network.precision, shown = torch.float32, []
    network.encoder.register_forward_pre_hook(lambda _, given: shown.append(given[0]))
    chat = Dialogue(["a"] * 5, ["ok the " * 8] * 5, [])
    batch = Batch.of(model.windower([chat]), network.device)
    loss = network(batch, "discourse")
    ((ids, _, hidden),) = shown
    assert (ids[hidden] == network.mask_id).any()
    assert np.array_equal(np.delete(ids, hidden), np.delete(batch.tokens.ids, hidden))
    labels = torch.full((1, len(ids)), -100)
    labels[0, hidden] = torch.tensor(batch.tokens.ids[hidden]).long()
    plain = stock(torch.tensor(ids)[None].long(), labels=labels).loss * len(hidden)
    torch.testing.assert_close(loss, plain, atol=1e-3, rtol=1e-4)


def test_adaptation_trains_the_encoder_alone_and_never_on_test_text(encoder, tmp_path):
    other = jsonl(
        tmp_path / "other.jsonl", *map(discourse_json, sample("auxiliary") + sample("test"))
    )
    settings = [f"encoder={encoder}", "model.width=32", "adapt.epochs=2", "adapt.vocabulary=true"]
    with open_run(load_recipe([*settings, f"adapt.corpus={other}"], tmp_path / "run")) as run:
        ((job, artifact),) = run.rungs("adapt")
        job.run(artifact, silent, silent)
    before, after = (Model.load(stage / "model") for stage in (job.start, artifact))
    assert after.windower.vocabulary == before.windower.vocabulary > {"the"}
    odd, plain = (after.windower([Dialogue(["a"], [t], [])]) for t in ("the zzyzx", "the"))
    assert odd == plain
    changed = {
        name.partition(".")[0]
        for name, weight in before.network.state_dict().items()
        if not torch.equal(weight, after.network.state_dict()[name])
    }
    assert changed == {"encoder"}
    used = load_windows(job.target / "train.arrow")["tokens"].to_pylist()
    test = after.windower(sample("test"))["tokens"].to_pylist()
    assert len(used) >= 270 and not any(tokens in used for tokens in test)


def test_a_limit_takes_the_same_sample_for_every_seed(encoder, tmp_path):
    def train(*settings):
        with open_run(load_recipe([f"encoder={encoder}", *settings], tmp_path)) as run:
            return [d.id for d in dialogues_in(run.inputs.corpora["train"])]

    whole, part = train("target.limit=999"), train("target.limit=20")
    assert (len(whole), len(part)) == (120, 20)
    assert train("target.limit=20", "seed=1") == part != whole[:20]
