import pytest

from cluster.errors import UserError
from cluster.resources import Workers, capacity, share_out
from cluster.storage import Store, claim, replacing

LAPTOP = [{"CPU": 8, "memory": 13e9}]
GPUS = [{"CPU": 2, "memory": 9e9}, {"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 4}]


def test_workers_fit_the_cluster():
    assert (capacity(LAPTOP), capacity(GPUS)) == (3, 8)
    assert share_out(LAPTOP, 3) == Workers(3, 2, 0)
    assert share_out(LAPTOP, 9) == Workers(9, 0.5, 0)
    assert share_out([{"CPU": 3}, {"CPU": 3}], 3) == Workers(3, 1, 0)
    assert share_out(GPUS, 8) == Workers(8, 2, 1)
    with pytest.raises(UserError, match="has 8"):
        share_out(GPUS, 9)


def test_an_artifact_is_made_once_and_only_whole(tmp_path):
    store, built = Store(tmp_path), []

    def fail(folder):
        (folder / "half").touch()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        store.make("a", 1, build=fail)
    made = [store.make("a", setting, build=built.append) for setting in (1, 1, 2)]
    assert made[0] == made[1] != made[2]
    assert len(built) == 2
    assert not list(made[0].iterdir())


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "a").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [p.read_text() for p in tmp_path.iterdir()] == ["earlier"]


def test_a_run_folder_has_one_owner(tmp_path):
    with claim(tmp_path), pytest.raises(UserError, match="another run"), claim(tmp_path):
        pass
    (tmp_path / "mine" / "model").mkdir(parents=True)
    with pytest.raises(UserError, match="holds model"), claim(tmp_path / "mine"):
        pass
