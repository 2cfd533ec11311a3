from msgspec.structs import replace

from results.storage.run_directory import RunDirectory
from tuner import api
from tuner.search import planning


def test_rung_with_image_count_trains_on_class_balanced_subset(
    pets, tmp_path, inline_pool, monkeypatch
):
    create_rungs = planning.create_rungs

    def create_limited_rungs(*arguments):
        first, *others = create_rungs(*arguments)
        return [replace(first, image_count=20), *others]

    monkeypatch.setattr(planning, "create_rungs", create_limited_rungs)
    (tmp_path / "space.py").write_text(
        "import keras\n"
        "def build(hp, classes):\n"
        "    hidden = keras.layers.Dense(hp.Choice('units', [2, 3]))\n"
        "    layers = [keras.layers.Flatten(), hidden, keras.layers.Dense(classes)]\n"
        "    return keras.Sequential([keras.Input((8, 8, 3)), *layers])\n"
    )
    space = f"{tmp_path / 'space.py'}:build"
    api.search(space, data=pets, run_dir=tmp_path, max_trials=2, max_epochs=2)

    jobs = inline_pool.list_arguments("train")
    sizes = [(job.plan.number, len(job.train), job.train.labels.sum()) for job in jobs]
    assert sizes == [(1, 20, 10), (1, 20, 10), (2, 24, 12)]
    assert {len(job.validation) for job in jobs} == {12}
    (search,) = RunDirectory(tmp_path).read_searches()
    assert [rung.image_count for rung in search.brackets[0].rungs] == [20, None]
