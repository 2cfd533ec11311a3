import pytest

from results.errors import InputError
from tuner import api
from tuner.demo import run as demo
from tuner.demo.synthetic_pets import draw_pets


def test_demo_accepts_only_its_own_images(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "IMAGES_PER_CLASS", 4)
    monkeypatch.setattr(demo, "fetch_weights_file", lambda _: None)
    monkeypatch.setattr(demo, "search_and_report", lambda *_: {})
    run_config = api.create_run_config({"run_dir": tmp_path})
    for _ in range(2):
        demo.run_demo(run_config, None, False)
    draw_pets(tmp_path / "pets", 4, seed=1)
    with pytest.raises(InputError, match="pets already exists"):
        demo.run_demo(run_config, None, False)
