import re

import pytest

from cluster.errors import UserError
from tests.helpers import ROOT
from tst_train.recipe import PRESETS, keys, load_recipe


def test_overrides_are_yaml_and_paths_stay_as_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = load_recipe(
        [
            "stac",
            "tune.alphas=[0.7,0.8]",
            "train.head_rate=1e-4",
            "data=a #2",
            "auxiliary=[]",
            "out=2027_01",
        ]
    )
    assert (recipe.tune.alphas, recipe.train.head_rate, recipe.auxiliary) == ([0.7, 0.8], 1e-4, [])
    assert recipe.target.dev == [str(tmp_path / "a #2/stac/dev.json")]
    assert recipe.out == str(tmp_path / "2027_01")


@pytest.mark.parametrize("name", [*PRESETS, str(ROOT / "ray_config.yaml")])
def test_a_written_recipe_loads_as_itself(name, tmp_path):
    recipe = load_recipe([name])
    (tmp_path / "config.yaml").write_text("\ufeff" + recipe.to_yaml(), newline="\r\n")
    assert load_recipe([str(tmp_path / "config.yaml")]) == recipe


def test_train_epochs_speaks_for_every_stage_unless_one_is_named():
    train = load_recipe(["stac", "train.epochs=1", "train.tst.epochs=2"]).train.resolved(384, 6)
    assert [train.of(stage).epochs for stage in ("warm_up", "multitask", "tst")] == [1, 1, 2]


def test_the_encoders_rate_suits_its_size():
    train = load_recipe().train
    rates = [train.resolved(*shape).encoder_rate for shape in [(384, 6), (768, 12), (1024, 24)]]
    assert rates == [1.5e-4, 3.7e-5, 1.4e-5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["select.kep=0.1"], "unknown key select.kep; did you mean select.keep"),
        (["epochs=2"], "did you mean train.epochs"),
        (["select.keep=20"], r"select.keep: .*less than or equal to 1 \(it is 20\)"),
        (["tune.alphas=[]"], "tune.alphas"),
        (["tune.alphas=[0.1"], "not valid YAML"),
        (["irc_cuts=[thread]"], "irc_cuts: .*a cut is"),
        (["stack"], "neither a recipe file nor a preset"),
        (["stac", "seed"], "expected KEY=VALUE"),
        (["tune.space.head_rate=[1]"], "did you mean tune.space.train.head_rate"),
        (["tune.space.alpha={uniform: [0.9, 0.1]}"], "tune.space.alpha: give a list, or a rising"),
        (["tune.space.alpha={uniform: [0, 1]}"], "alpha may give 0.0: .*greater than 0"),
        (["tune.space.train.batch_tokens={uniform: [8, 64]}"], "may give .* valid integer"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UserError, match=message):
        load_recipe(arguments)


@pytest.mark.parametrize(
    "setting",
    [
        "out=s3://key:hunter2@bucket/run",
        "data=s3://key:hun/hunter2@bucket",
        "auxiliary=[s3://bucket/a?secret_key=hunter2",
        "cluster.address=http://hunter2@head:8265",
    ],
)
def test_a_credential_is_refused_and_not_repeated(setting, tmp_path):
    (recipe := tmp_path / "a.yaml").write_text('{}: "{}"'.format(*setting.split("=", 1)))
    for arguments in ([setting], [str(recipe)]):
        with pytest.raises(UserError, match="holds credentials") as refusal:
            load_recipe(arguments)
        assert "hunter2" not in str(refusal.value)


def test_a_space_nested_or_dotted(tmp_path):
    nested = "tune={space: {train: {tst: {epochs: [1, 2]}}, alpha: {uniform: [0.1, 0.9]}}}"
    dotted = ["tune.space.train.tst.epochs=[1,2]", "tune.space.alpha={uniform: [0.1, 0.9]}"]
    recipe = load_recipe([nested])
    assert recipe.tune.space == {"train.tst.epochs": [1, 2], "alpha": {"uniform": (0.1, 0.9)}}
    assert recipe.tune.trial_count(recipe.tune.whole_space(auxiliary=True)) == 16
    (tmp_path / "config.yaml").write_text(recipe.to_yaml())
    assert recipe == load_recipe(dotted) == load_recipe([str(tmp_path / "config.yaml")])


def test_the_docs_list_every_key():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert {re.sub(r"warm_up|multitask|tst", "STAGE", k) for k in keys()} <= set(
        re.findall(r"`([\w.]+)`", page)
    )


def test_own_training_data_is_not_mixed_with_the_sample():
    recipe = load_recipe(["target.train=a.csv", "target.dev=b.csv"])
    assert recipe.target.test == recipe.auxiliary == []
