import numpy as np
from PIL import Image
from toy_backbone import create_toy_backbone

import catdog_tune
from search_spaces.backbones import BACKBONES


def test_backbone_added_as_one_record_is_searched_and_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "toy", create_toy_backbone(tmp_path))
    rng, data = np.random.default_rng(0), tmp_path / "images"
    for channel, name in enumerate(["red", "green"]):
        (data / name).mkdir(parents=True)
        for index in range(40):
            pixels = rng.integers(0, 100, (8, 8, 3), np.uint8).repeat(4, 0).repeat(4, 1)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(data / name / f"{index}.png")
    options = {"run_dir": tmp_path / "run", "workers": 1}

    search = catdog_tune.search(
        "transfer", data=data, backbone="toy", max_trials=4, max_epochs=3, **options
    )
    (model,) = catdog_tune.report(**options)["models"]

    assert {(t["config"]["backbone"], t["state"]) for t in search["trials"]} == {
        ("toy", "completed")
    }
    assert {trial["config"]["tuned_blocks"] for trial in search["trials"]} == {0, 1}
    assert model["test"]["accuracy"] == 1
    assert "ToyNet" in (tmp_path / "run/report.html").read_text()
    monkeypatch.delitem(BACKBONES, "toy")  # the saved model needs neither record nor weights
    (tmp_path / "toy.safetensors").unlink()
    assert {each.label for each in catdog_tune.predict(data / "red", tmp_path / "run")} == {"red"}
