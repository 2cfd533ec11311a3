"""Gradient saliency: which pixels a saved model's prediction is most sensitive to."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tuner.runtime.backend import load_keras

if TYPE_CHECKING:
    import keras

MAX_MAP_SIZE = 112
SMOOTHING_FRACTION = 0.01  # the Gaussian's standard deviation, as a fraction of the image's side
# The quantiles that map to 0 and 1. Below the first is noise, and above the second are outliers.
RANGE_QUANTILES = (0.5, 0.995)


def get_map_size(input_size: int) -> int:
    return min(input_size, MAX_MAP_SIZE)


def compute_saliency_maps(model: keras.Model, pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Return smoothed gradient norms, from 0 to 1. They are 0 if `model` is not differentiable."""
    gradients = np.nan_to_num(_compute_gradients(model, pixels.astype(np.float32)))
    return np.stack([_convert_to_map(gradient) for gradient in gradients])


def _convert_to_map(gradient: NDArray[Any]) -> NDArray[np.float32]:
    from scipy.ndimage import gaussian_filter

    norms = gaussian_filter(np.linalg.norm(gradient, axis=-1), SMOOTHING_FRACTION * len(gradient))
    size = get_map_size(len(gradient))
    norms = np.asarray(Image.fromarray(norms).resize((size, size), Image.Resampling.BOX))
    low, high = np.quantile(norms, RANGE_QUANTILES)
    return np.asarray(np.clip((norms - low) / max(high - low, 1e-30), 0, 1), np.float32)


def _compute_gradients(model: keras.Model, pixels: NDArray[Any]) -> NDArray[Any]:
    """Differentiate the margin between the top two logits, which does not saturate.

    It runs eagerly: for a few images, tracing the backward pass would cost more than it saves.
    """
    keras = load_keras()
    logit_model = keras.Model(model.input, model.get_layer("calibration").output)

    def compute_margin(inputs: Any) -> Any:
        top_logits, _ = keras.ops.top_k(logit_model(inputs, training=False), 2)
        return keras.ops.sum(top_logits[:, 0] - top_logits[:, 1])

    inputs = keras.ops.convert_to_tensor(pixels)
    try:
        if keras.backend.backend() == "jax":
            import jax

            return np.asarray(jax.grad(compute_margin)(inputs))
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            margin = compute_margin(inputs)
        return np.asarray(tape.gradient(margin, inputs, unconnected_gradients="zero"))
    except LookupError, NotImplementedError, ValueError:  # a custom layer with no gradient
        return np.zeros_like(pixels)
