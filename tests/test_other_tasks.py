"""`rltst select` with `task=`: text classification, and a class of the user's own."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from benchmarks.selector.shared import auc
from benchmarks.selector.text import linked_pairs
from cluster.errors import UserError
from cluster.places import place
from rl_select.classification import TextClassification
from rl_select.classifier import fit_classifier, label_keys, numbers_of
from rl_select.embedder import Embedder
from rl_select.repeats import TextColumn
from tests.helpers import DATA, examples, jsonl, needs_corpora, rltst, sample
from tests.test_docs import run
from tst_train import flow
from tst_train.recipe import load_recipe

WORDS = sorted({w for d in sample("train") for t in d.texts for w in t.split() if w.isalpha()})


def texts(count, seed, flipped=0.0):
    """Each label has its own few words. The input has columns named like those of the scores."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        label, wrong = int(rng.integers(3)), bool(rng.random() < flipped)
        review = " ".join(rng.choice(WORDS[label * 4 : label * 4 + 4], 9))
        own = {"review": review, "stars": (label + wrong) % 3, "source": "web", "row": wrong * 1}
        made.append({"id": f"{number:04d}"} | own)
    return made


@pytest.fixture(scope="module")
def home(tmp_path_factory, encoder):
    """The docs' command has been run here."""
    folder, dev = tmp_path_factory.mktemp("reviews"), texts(80, 1)
    pool = texts(400, 2, flipped=0.3)
    pool[0]["review"], pool[1]["review"], pool[2]["stars"] = dev[0]["review"].upper(), " ", 7
    for name, rows in (("train", texts(80, 0)), ("pool", pool)):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    jsonl(folder / "dev.jsonl", *({"Review": r["review"], "stars": r["stars"] + 0.0} for r in dev))
    command = examples("selector.md", "bash")[0].strip()
    assert run(["sh", "-ec", f"{command} encoder={encoder}"], folder).endswith("selection\n")
    return folder


def scores(run):
    return pq.read_table(run / "selection/scores").to_pandas()


def test_flipped_labels_are_found_and_the_subset_keeps_its_columns(home):
    found, wrong = scores(home / "runs/reviews"), [row["row"] for row in texts(400, 2, 0.3)]
    assert found.row.tolist() == list(range(400))
    assert (set(found.source), found.id[7]) == ({str(home / "pool.csv")}, "0007")
    assert found.score.isna().to_numpy().nonzero()[0].tolist() == [0, 1, 2]
    counts = place(home / "runs/reviews/selection/summary.json").read_json()
    assert counts == {"examples": 400, "excluded": 3, "leaks": 1, "selected": 80}
    clean, flipped = (found.score[np.equal(wrong, n)].dropna().to_numpy() for n in (0, 1))
    assert auc(clean, flipped) > 0.95
    subset = pq.read_table(home / "runs/reviews/selection/subset").to_pylist()
    assert subset == [
        row for row, kept in zip(texts(400, 2, 0.3), found.selected, strict=True) if kept
    ]
    assert len(subset) == 80
    assert min(np.bincount([row["stars"] for row in subset])) > 15


def test_the_datasets_library_opens_the_subset(home):
    code = f"{examples('selector.md', 'python')[0]}\nprint(len(subset), *subset.column_names)"
    alone = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(home / "cache")}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=home, env=os.environ | alone
    )
    assert printed.split() == b"80 id review stars source row".split()


def again(home, *settings, out="runs/reviews"):
    recipe = load_recipe([str(home / "runs/reviews/config.yaml"), *settings], home / out)
    flow.select(recipe)
    return scores(home / out)


def test_another_share_reuses_the_scores(home):
    shutil.copytree(home / "runs/reviews", home / "copy")
    before = set((home / "copy/stages").iterdir())
    assert again(home, "select.keep=0.5", out="copy").selected.sum() == 200
    assert [p.name[:6] for p in set((home / "copy/stages").iterdir()) - before] == ["subset"]


def test_a_random_share_in_a_new_folder(home):
    assert again(home, "select.method=random", out="random").selected.sum() == 80


@pytest.mark.slow
def test_a_saved_selector_scores_a_parquet_file(home, tmp_path):
    selector = shutil.copytree(home / "runs/reviews/selection/selector", tmp_path / "selector")
    assert not list(selector.rglob("trusted*"))
    pq.write_table(pa.Table.from_pylist(texts(400, 2, 0.3)[3:50]), pool := tmp_path / "new.parquet")
    settings = f"auxiliary={pool}", f"select.selector={selector}", "encoder=not/used"
    rltst("select", home / "runs/reviews/config.yaml", *settings, "--out", tmp_path / "run")
    expected = scores(home / "runs/reviews").score[3:50].tolist()
    assert scores(tmp_path / "run").score.tolist() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("columns.label=rating", "pool.csv.*no 'rating' column"),
        ("task=classification", "must be discourse, text-classification or module:Class"),
        ("task=no_such:Task", "No module named 'no_such'"),
        ("task=pathlib:Path", "lacks these methods: eligible, encode"),
    ],
)
def test_a_wrong_setting_is_named(home, setting, message):
    with pytest.raises(UserError, match=message):
        again(home, setting, out="wrong")


def test_only_a_parser_is_trained(home):
    with pytest.raises(UserError, match="use `rltst select`"):
        flow.run(load_recipe([str(home / "runs/reviews/config.yaml")]))


def test_a_task_of_the_users_own(tmp_path):
    """The docs' class, on files. Its examples have a text too, so leaks are found for it."""
    (tmp_path / "mine.py").write_text(examples("selector.md", "python")[1])
    run([sys.executable, "-c", MAKE], tmp_path)
    run(["sh", "-ec", examples("selector.md", "bash")[1]], tmp_path)
    found, subset = scores(tmp_path / "runs/mine"), tmp_path / "runs/mine/selection/subset"
    assert found.score.isna().sum() == 10  # the pool begins with the last of dev
    assert pq.read_table(subset).column_names == ["x", "y", "wrong", "text"]
    assert pq.read_table(subset)["wrong"].to_numpy().mean() < 0.15


MAKE = """
import pyarrow.parquet as pq
from mine import labelled
for name, start, count in [("train", 0, 30), ("dev", 30, 300), ("pool", 320, 1500)]:
    texts = [f"the example with the number {start + n}" for n in range(count)]
    table = labelled(count, 0.3 * (name == "pool")).append_column("text", [texts])
    pq.write_table(table, f"{name}.parquet")
"""


def test_a_label_in_any_spelling():
    spelt = pa.chunked_array([["Café ", "cafe\u0301", "\uff43afé.", "3.0", "3.5", None]])
    labels = label_keys(pa.chunked_array([["café", "3"]])).to_pylist()
    assert numbers_of(spelt, labels).tolist() == [0, 0, 0, 1, -1, -1]


def test_a_saved_encoder_cannot_name_a_kernel(encoder, tmp_path):
    config = place(shutil.copytree(encoder, tmp_path / "encoder") / "config.json")
    named = dict.fromkeys(["attn_implementation", "_attn_implementation"], "paged|eager")
    config.write_json(config.read_json() | named)
    assert Embedder(str(tmp_path / "encoder")).model.config._attn_implementation == "sdpa"


def test_a_texts_vector_is_the_same_in_any_batch(encoder):
    embed, some = Embedder(encoder), ["", "the", "the the ok " * 900, *sample("dev")[0].texts]
    assert torch.allclose(embed(some), torch.cat([embed([text]) for text in some]), atol=0.05)


@needs_corpora
def test_relations_of_real_pairs(tmp_path):
    train, dev = (linked_pairs(DATA / f"stac/{name}.json", 300) for name in ("train", "dev"))
    fit_classifier("sentence-transformers/all-MiniLM-L6-v2", train, dev, tmp_path)
    task = TextClassification(place(tmp_path), TextColumn("text", [dev]), "label", dev)
    pool = linked_pairs(DATA / "molweni/dev.json", 120)
    encoded = task.encode(pool.filter(task.eligible(pool)))
    nothing, everything = (np.full(len(encoded.y), value) for value in (False, True))
    assert task.reward(encoded, nothing) > 35  # the commonest relation has about 20%
    assert task.train_on(encoded, everything, {})[0] != task.reward(encoded, nothing)
    assert np.isfinite(task.similarities(encoded)).all()
    true = task.credit(encoded), -task.losses(encoded)
    encoded.y = (encoded.y + torch.arange(len(encoded.y)) % 9 + 1) % (int(encoded.y.max()) + 1)
    assert min(map(auc, true, (task.credit(encoded), -task.losses(encoded)))) > 0.65
