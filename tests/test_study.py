"""`rltst study`: its files, its measures, its tables, and the command on a private Ray."""

import json
import re
from collections import Counter

import numpy as np
import pytest
import yaml
from msgspec.structs import replace

from cluster.errors import UserError
from tests.helpers import HOSTILE, SAMPLE, examples, jsonl, rltst, sample
from tests.watching import Watched
from tst_train import Parser, measures
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.json_formats import discourse_json
from tst_train.inputs import find_inputs
from tst_train.metrics import evaluate, one_parent
from tst_train.recipe import load_recipe
from tst_train.study.definition import STUDIES, load_study
from tst_train.study.tables import markdown, verdict

GOLD = Dialogue(
    ["ann", "bo", "Bo", "ann"], ["x"] * 4, [(0, 1, "QAP"), (1, 2, "Comment"), (1, 3, "Ack")]
)
GUESS = replace(GOLD, links=[(0, 1, "QAP"), (0, 2, "QAP"), (2, 3, "Ack")])


def written(folder, **study):
    (folder / "mine.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return str(folder / "mine.yaml")


@pytest.mark.parametrize("name", STUDIES)
def test_each_paper_figure_belongs_to_a_row(name):
    plan = load_study(name)
    rows = {row.name for row in plan.rows}
    quoted = {row for table in plan.study.paper.values() for own in table.values() for row in own}
    assert quoted and all(row in rows or row.endswith(".json") for row in quoted)
    assert all([recipe.seed for recipe in row.recipes] == [0, 1, 2] for row in plan.rows)


def test_a_variant_beats_the_arguments_which_beat_the_study():
    plan = load_study("from-stac", ["encoder=mine", "model.head=structure", "seed=5"], seeds=1)
    found = {(r.encoder, r.model.head, r.seed) for row in plan.rows[:4] for r in row.recipes}
    assert found == {("mine", "pointer", 5)}


def test_only_some_variants_keeps_their_settings_order_and_claims():
    whole = load_study("from-stac")
    some = load_study("from-stac", only=["+ IRC links", "Our parser"])
    assert some.rows == whole.rows[-2:]
    assert some.study.claims == [("+ IRC links", "Our parser")]


def test_only_makes_up_no_claim():
    plan = load_study("from-stac", only=["Not pretrained", "+ IRC links"])
    assert (len(plan.rows), plan.study.claims) == (2, [])


def test_only_names_the_variants_that_there_are():
    with pytest.raises(UserError, match=r"no variant 'Ours'; it has .*'Our parser'"):
        load_study("from-stac", only=["Ours"])


def test_the_docs_example(tmp_path):
    (tmp_path / "mine.yaml").write_text(*examples("studies.md", "yaml"))
    rows = load_study(str(tmp_path / "mine.yaml")).rows
    assert [row.recipes[0].model.width for row in rows] == [256, 512]


def test_sources_are_paths_or_else_cuts():
    plan = load_study("sources", ["molweni", "auxiliary=[/a/x/1.json,/b/x/1.json,/b/2.json]"])
    assert [row.name for row in plan.rows[1:-1]] == ["/a/x/1.json", "/b/x/1.json", "b/2.json"]
    assert ("Subset", "b/2.json") in plan.study.claims
    assert load_study("sources").rows[2].recipes[0].irc_cuts == [5]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"variants": {"a": {"stage": "last"}}}, "variants.a.stage"),
        ({"variants": {"a": {"settings": {"train.epoch": 1}}}}, "did you mean train.epochs"),
        ({"variants": {"a": {}}, "claims": [["a", "b"]]}, "'b', which is no variant"),
        ({"variants": {"a": {"stage": "tst"}}, "settings": {"auxiliary": []}}, "needs auxiliary"),
    ],
)
def test_a_faulty_study_fails_before_any_work(tmp_path, study, message):
    with pytest.raises(UserError, match=message):
        load_study(written(tmp_path, **study))


def test_the_addressee_test_leaves_the_pool():
    pool = [f"auxiliary={SAMPLE / '[at]*.jsonl'}", f"addressee_test={SAMPLE / 't*.jsonl'}"]
    assert [file.name for file in find_inputs(load_recipe(pool))["auxiliary"]] == [
        "auxiliary.jsonl"
    ]
    assert load_recipe(["stac"]).addressee_test
    assert not load_recipe(["stac", "auxiliary=mine.csv"]).addressee_test


def test_the_measures():
    found = {
        (measure.__name__, name): tally.tolist()
        for measure in (
            measures.structure,
            measures.relations,
            measures.addressee,
            measures.private,
        )
        for name, (tally,) in measure([GOLD], [GUESS]).items()
    }
    assert found == {
        ("structure", "Shared"): [1, 2],
        ("structure", "Private"): [0, 1],
        ("relations", "QAP (1)"): [2, 3],
        ("relations", "Comment (1)"): [0, 1],
        ("relations", "Ack (1)"): [0, 2],
        ("addressee", "Addressee accuracy"): [2, 3],  # the wrong one of bo's units will do
        ("private", "Private"): [2, 3],
    }


def test_verdicts():
    right = np.random.default_rng(0).integers(5, size=(3, 200))
    low, high = (np.stack([right + n, np.full_like(right, 9)], -1) for n in (0, 1))
    assert verdict(high, low) == "+11.1 [+11.1, +11.1] holds"
    assert verdict(low, high).endswith("reversed")
    assert verdict(low, low[:, ::-1]).endswith("within noise")


def test_the_table_sets_the_paper_beside_each_row_and_keeps_labels_as_text():
    plan, dev = load_study("masks", seeds=2), [({"link_f1": 1, "link_rel_f1": 2}, 0.7)] * 2
    odd = [replace(GOLD, links=[(0, 1, f"{HOSTILE} | ![a](b)")])]
    results = {
        ("scores", "stac/test.json"): {
            "TST": [measures.scores([GOLD], [g]) for g in (GOLD, GUESS)]
        },
        ("relations", "stac/test.json"): {"TST": [measures.relations(odd, odd)] * 2},
    }
    page = markdown(plan, results, {"TST": dev})
    assert "| TST | 75.0 ± 35.4 | 75.0 ± 35.4 | 73.69 / 57.63 | 1.0 / 2.0 at α = 0.7, 0.7 |" in page
    assert not re.search(r"(?<!\\)<|\]\(", page)
    assert len(re.findall(r"(?<!\\)\|", page.splitlines()[-1])) == 3


def test_a_study_scores_each_seeds_own_model_and_resumes_without_ray(encoder, tmp_path):
    variants = {"one": {}, "same": {"settings": {"select.keep": 0.5}}}
    study = written(tmp_path, recipe="sample", convention="one-parent", variants=variants)
    command = ["study", study, f"encoder={encoder}", "model.width=32", "train.epochs=1"]
    command += ["--seeds", "2", "--out", tmp_path / "run"]
    first = Watched(command, tmp_path).ends()
    assert (first.outside(), first.survivors()) == ([], [])
    page = first.logs[0].read_text()
    assert "| same beats one | +0.0 [+0.0, +0.0] within noise |" in page
    parsers = [Parser.load(model) for model in tmp_path.glob("run/stages/warm_up-*/model")]
    gold = list(map(one_parent, sample("test")))
    own = [evaluate(gold, map(one_parent, p.annotate(gold)))["link_rel_f1"] for p in parsers]
    (table,) = json.loads((tmp_path / "run/studies/mine.json").read_text())["tables"]
    assert sorted(table["rows"]["one"]["Link&Rel"]) == pytest.approx(sorted(own))
    again = Watched(command, tmp_path / "run").ends()
    assert (again.logs[0].read_text(), again.addresses) == (page, set())


@pytest.mark.slow
def test_every_kind_of_stage_and_table_then_a_run_that_shares_them(encoder, tmp_path):
    held_out = jsonl(tmp_path / "held-out.jsonl", *map(discourse_json, sample("train")[:20]))
    variants = {
        "single": {},
        "multi": {"stage": "multitask"},
        "tst": {"stage": "tst"},
        "pruned": {"stage": "tst", "settings": {"train.masks": "pruned", "tune.alphas": [0.1]}},
    }
    tables = ["scores", "structure", "relations", "addressee", "private"]
    study = written(tmp_path, variants=variants, tables=tables)
    settings = ["sample", f"encoder={encoder}", "model.width=32", "select.rounds=4"]
    settings += ["adapt.epochs=1", f"addressee_test={held_out}", "--out", tmp_path / "run"]
    assert rltst("study", study, *settings, "--seeds", 1).stdout.count("\n## ") == len(tables)
    rltst("run", *settings)
    made = Counter(path.name.partition("-")[0] for path in (tmp_path / "run/stages").iterdir())
    assert [made[stage] for stage in ("adapt", "warm_up", "multitask", "tst")] == [1, 1, 1, 3]
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    rows = json.loads((tmp_path / "run/studies/mine.json").read_text())["rows"]
    assert [rows[row]["dev"] for row in ("single", "multi", "tst")] == [
        [stage["dev"]] for stage in metrics["stages"].values()
    ]
    assert 0 < metrics["addressee_accuracy"] <= 100
