import keras
import numpy as np

from results.calibration import Calibration
from search_spaces.task_layers import MulticlassLayers
from tuner.selection.saliency import compute_saliency_maps

SIZE, LINE_ROW = 128, 40
PIXELS = np.full((1, SIZE, SIZE, 3), 200, np.uint8)


def build_line_detector(preprocess=lambda pixels: pixels):
    """Return a saturated model that reads one row of pixels."""
    pixels, dense = keras.Input((SIZE, SIZE, 3)), keras.layers.Dense(2, use_bias=False)
    logits = dense(keras.layers.Flatten()(preprocess(pixels)))
    kernel = np.zeros((SIZE, SIZE, 3, 2))
    kernel[LINE_ROW, :, :, 1] = 1
    dense.set_weights([kernel.reshape(-1, 2)])
    return keras.Model(pixels, MulticlassLayers(2).apply_output_layers(logits, Calibration(1)))


def test_map_locates_line_of_one_pixel():
    (saliency_map,) = compute_saliency_maps(build_line_detector(), PIXELS)
    assert saliency_map.shape == (112, 112) and saliency_map.max() == 1
    rows = np.flatnonzero(saliency_map.mean(axis=1) > 0.5) * SIZE / 112
    assert len(rows) and np.abs(rows - LINE_ROW).max() <= 2


def test_model_without_gradient_gives_zero_map():
    model = build_line_detector(lambda pixels: keras.ops.cast(pixels > 100, "float32"))
    assert not compute_saliency_maps(model, PIXELS).any()
