"""Creates stock Keras layers and loads tensors in PyTorch's layout into them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from keras import layers
from numpy.typing import NDArray
from safetensors import safe_open

from search_spaces.backbones.backbone import Backbone, Tensor
from search_spaces.backbones.weights import fetch_weights_file

type Array = NDArray[Any]


@contextmanager
def open_builder(backbone: Backbone, trainable: bool) -> Iterator[LayerBuilder]:
    with safe_open(fetch_weights_file(backbone), framework="numpy") as tensors:
        yield LayerBuilder(tensors, backbone.name, trainable)


class LayerBuilder:
    """Prefixes each layer's `name` with the backbone's, so that a model can hold several."""

    def __init__(self, tensors: Any, prefix: str, trainable: bool) -> None:
        self._tensors, self._prefix, self._trainable = tensors, prefix, trainable

    def read_tensor(self, key: str) -> Array:
        return np.asarray(self._tensors.get_tensor(key), dtype=np.float32)

    def read_parameters(
        self, module: str, batch_norm_module: str | None = None, epsilon: float = 1e-5
    ) -> tuple[Array, Array]:
        """Return the weight and bias of `module`, with `batch_norm_module` folded into them."""
        weight = self.read_tensor(f"{module}.weight")
        if batch_norm_module is None:
            return weight, self.read_tensor(f"{module}.bias")
        gamma, beta, mean, variance = (
            self.read_tensor(f"{batch_norm_module}.{suffix}")
            for suffix in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + epsilon)
        return weight * scale[:, None, None, None], beta - mean * scale

    def read_scaled_parameters(self, module: str, scale_key: str | None) -> tuple[Array, Array]:
        """Return a dense layer's weight and bias, with the layer scale `scale_key` folded in."""
        weight, bias = self.read_parameters(module)
        if scale_key is None:
            return weight, bias
        scale = self.read_tensor(scale_key)
        return weight.reshape(len(weight), -1) * scale[:, None], bias * scale

    def apply_layer(
        self,
        layer_class: type[layers.Layer],
        x: Tensor,
        name: str,
        *arguments: Any,
        weights: Sequence[Array] = (),
        **options: Any,
    ) -> Tensor:
        """Apply `layer_class(*arguments, **options)` to `x`, with `weights` in Keras's layout."""
        if weights:
            options.setdefault("trainable", self._trainable)
        layer = layer_class(*arguments, name=f"{self._prefix}_{name}", **options)
        output = layer(x)
        layer.set_weights(weights)
        return output

    def apply_conv(
        self,
        x: Tensor,
        name: str,
        weight: Array,
        bias: Array,
        depthwise: bool = False,
        strides: int = 1,
        **options: Any,
    ) -> Tensor:
        """Apply a convolution whose `weight` has shape (outputs, inputs, height, width)."""
        options |= {"kernel_size": weight.shape[2:], "strides": strides}
        if not depthwise:
            options |= {"filters": len(weight), "kernel_initializer": "zeros"}
            weights = [weight.transpose(2, 3, 1, 0), bias]
            return self.apply_layer(layers.Conv2D, x, name, weights=weights, **options)
        # On a CPU, TensorFlow's strided depthwise gradient is 20 times slower in bfloat16.
        dtype = "float32" if strides > 1 and self._trainable else None
        options |= {"depthwise_initializer": "zeros", "dtype": dtype}
        weights = [weight.transpose(2, 3, 0, 1), bias]
        return self.apply_layer(layers.DepthwiseConv2D, x, name, weights=weights, **options)

    def apply_dense(
        self, x: Tensor, name: str, weight: Array, bias: Array, **options: Any
    ) -> Tensor:
        """Apply a dense layer whose `weight` has shape (outputs, inputs[, 1, 1])."""
        kernel = weight.reshape(len(weight), -1).T
        options |= {"units": len(weight), "kernel_initializer": "zeros"}
        return self.apply_layer(layers.Dense, x, name, weights=[kernel, bias], **options)

    def apply_layer_norm(self, x: Tensor, name: str, module: str, epsilon: float) -> Tensor:
        weights = self.read_parameters(module)
        return self.apply_layer(
            layers.LayerNormalization, x, name, weights=weights, epsilon=epsilon
        )

    def apply_mlp(self, x: Tensor, name: str, module: str, scale_key: str | None) -> Tensor:
        """Apply two dense layers with a GELU between them, then the layer scale `scale_key`."""
        weight, bias = self.read_parameters(f"{module}.fc1")
        x = self.apply_dense(x, f"{name}_hidden", weight, bias, activation="gelu")
        weight, bias = self.read_scaled_parameters(f"{module}.fc2", scale_key)
        return self.apply_dense(x, f"{name}_output", weight, bias)

    def normalize_pixels(self, x: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
        # A 1×1 convolution: a per-channel Rescaling takes 6% of MobileNetV2's time on a CPU.
        # It cannot be folded into the next convolution, which pads its input with zeros.
        weight = np.diag(1 / (255 * np.array(std)))[:, :, None, None]
        return self.apply_conv(x, "scaling", weight, -np.divide(mean, std), trainable=False)
