"""Vision transformers with a class token: ViT, DeiT, DINO, DINOv2 and CLIP's image encoder."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from search_spaces.backbones.backbone import (
    Architecture,
    Shape,
    Tensor,
    TensorShapes,
    count_modules,
)

if TYPE_CHECKING:
    from search_spaces.backbones.builder import Array, LayerBuilder

HEAD_WIDTH = 64  # in every supported size
MLP_RATIO = 4


@dataclass(frozen=True)
class VisionTransformer(Architecture):
    """Each encoder layer is a block, and the embedding belongs to block 0.

    A block's output has shape (tokens, width): the class token, any register tokens, then patches.
    """

    width: int
    depth: int
    patch_size: int
    register_count: int = 0
    has_layer_scale: bool = True
    is_clip: bool = False  # normalizes the embedding, and has no bias in its convolution

    SUPPORTED_NAMES: ClassVar = (
        "{vit,deit,deit3}_{tiny,small,base,large}_patch*_{224,384,dinov2,reg4_dinov2,clip_*}"
    )
    NAME_PATTERN: ClassVar = re.compile(
        r"(vit|deit3?)_(tiny|small|base|large)_patch\d+_(224|384|(reg4_)?dinov2|clip_\d+)"
    )

    @classmethod
    def infer_from_shapes(cls, name: str, shapes: TensorShapes) -> Self:
        return cls(
            width=shapes["norm.weight"][0],  # absent where timm normalizes after the pooling
            depth=count_modules(shapes, "blocks"),
            patch_size=shapes["patch_embed.proj.weight"][-1],
            register_count=shapes["reg_token"][1] if "reg_token" in shapes else 0,
            has_layer_scale="blocks.0.ls1.gamma" in shapes,
            is_clip="norm_pre.weight" in shapes,
        )

    @property
    def block_count(self) -> int:
        return self.depth

    @property
    def prefix_token_count(self) -> int:
        return 1 + self.register_count

    def measure_block(self, index: int, input_shape: Shape) -> tuple[Shape, int]:
        token_count, macs = input_shape[0], 0
        if index == 0:
            patch_count = (input_shape[0] // self.patch_size) ** 2
            token_count = self.prefix_token_count + patch_count
            macs = patch_count * self.width * 3 * self.patch_size**2
        macs += token_count * self.width * ((4 + 2 * MLP_RATIO) * self.width + 2 * token_count)
        return (token_count, self.width), macs

    def apply_block(self, builder: LayerBuilder, x: Tensor, index: int) -> Tensor:
        from keras import layers

        if index == 0:
            x = self._embed_patches(builder, x)
        name, module = f"block{index}", f"blocks.{index}"
        attention_scale, mlp_scale = (
            f"{module}.ls{number}.gamma" if self.has_layer_scale else None for number in (1, 2)
        )
        branch = self._apply_norm(builder, x, f"{name}_attention_norm", f"{module}.norm1")
        branch = self._apply_attention(builder, branch, name, f"{module}.attn", attention_scale)
        x = builder.apply_layer(layers.Add, [x, branch], f"{name}_attention_add")
        branch = self._apply_norm(builder, x, f"{name}_mlp_norm", f"{module}.norm2")
        branch = builder.apply_mlp(branch, f"{name}_mlp", f"{module}.mlp", mlp_scale)
        return builder.apply_layer(layers.Add, [x, branch], f"{name}_mlp_add")

    def get_final_width(self, channel_count: int) -> int:
        return 2 * channel_count

    def pool_final_features(self, builder: LayerBuilder, x: Tensor) -> Tensor:
        from keras import layers

        x = self._apply_norm(builder, x, "final_norm", "norm")
        class_token = layers.Flatten()(layers.Cropping1D((0, x.shape[1] - 1))(x))
        patches = layers.Cropping1D((self.prefix_token_count, 0))(x)
        return layers.Concatenate()([class_token, layers.GlobalAveragePooling1D()(patches)])

    def _apply_norm(self, builder: LayerBuilder, x: Tensor, name: str, module: str) -> Tensor:
        return builder.apply_layer_norm(x, name, module, epsilon=1e-5 if self.is_clip else 1e-6)

    def _embed_patches(self, builder: LayerBuilder, x: Tensor) -> Tensor:
        import numpy as np
        from keras import layers, ops

        weight = builder.read_tensor("patch_embed.proj.weight")
        bias = (
            np.zeros(self.width) if self.is_clip else builder.read_tensor("patch_embed.proj.bias")
        )
        x = builder.apply_conv(x, "patch_conv", weight, bias, strides=self.patch_size)
        table = self._read_embedding_table(builder, grid_size=x.shape[1])
        x = builder.apply_layer(layers.Reshape, x, "patch_reshape", (x.shape[1] ** 2, self.width))
        x = builder.apply_layer(layers.ZeroPadding1D, x, "prefix_pad", (self.prefix_token_count, 0))
        # No stock layer adds a weight to its input, so the table is an Embedding's only row.
        zero_indices = ops.zeros_like(x[:, 0, 0], dtype="int32")
        embedding = builder.apply_layer(
            layers.Embedding,
            zero_indices,
            "position_embedding",
            weights=[table.reshape(1, -1)],
            input_dim=1,
            output_dim=table.size,
            embeddings_initializer="zeros",
        )
        embedding = builder.apply_layer(layers.Reshape, embedding, "position_reshape", table.shape)
        x = builder.apply_layer(layers.Add, [x, embedding], "position_add")
        return self._apply_norm(builder, x, "embedding_norm", "norm_pre") if self.is_clip else x

    def _read_embedding_table(self, builder: LayerBuilder, grid_size: int) -> Array:
        """Return the prefix tokens, then the position embeddings of a `grid_size`² grid."""
        import numpy as np

        positions = builder.read_tensor("pos_embed")[0]
        stored_size = math.isqrt(len(positions))
        # The class token has a position embedding in some models only.
        class_positions, patch_positions = np.split(positions, [len(positions) - stored_size**2])
        prefix = [builder.read_tensor("cls_token")[0] + class_positions.sum(axis=0)]
        if self.register_count:
            prefix.append(builder.read_tensor("reg_token")[0])
        resampling = _compute_resampling_matrix(stored_size, grid_size)
        grid = patch_positions.reshape(stored_size, stored_size, self.width)
        grid = np.einsum("ih,jw,hwc->ijc", resampling, resampling, grid, optimize=True)
        return np.concatenate([*prefix, grid.reshape(-1, self.width)])

    def _apply_attention(
        self, builder: LayerBuilder, x: Tensor, name: str, module: str, scale_key: str | None
    ) -> Tensor:
        # Dense and matmul, because MultiHeadAttention's einsum is not a built-in LiteRT operation.
        from keras import layers, ops

        weights, biases = builder.read_parameters(f"{module}.qkv")
        head_shape = (x.shape[1], self.width // HEAD_WIDTH, HEAD_WIDTH)

        def project_heads(role: str, index: int, axes: Shape) -> Tensor:
            rows = slice(index * self.width, (index + 1) * self.width)
            heads = builder.apply_dense(x, f"{name}_{role}", weights[rows], biases[rows])
            heads = builder.apply_layer(layers.Reshape, heads, f"{name}_{role}_split", head_shape)
            return builder.apply_layer(layers.Permute, heads, f"{name}_{role}_permute", axes)

        query = project_heads("query", 0, (2, 1, 3))
        query = builder.apply_layer(layers.Rescaling, query, f"{name}_scale", HEAD_WIDTH**-0.5)
        scores = ops.matmul(query, project_heads("key", 1, (2, 3, 1)))
        attention = builder.apply_layer(layers.Softmax, scores, f"{name}_softmax")
        output = ops.matmul(attention, project_heads("value", 2, (2, 1, 3)))
        output = builder.apply_layer(layers.Permute, output, f"{name}_output_permute", (2, 1, 3))
        output = builder.apply_layer(layers.Reshape, output, f"{name}_output_merge", x.shape[1:])
        weight, bias = builder.read_scaled_parameters(f"{module}.proj", scale_key)
        return builder.apply_dense(output, f"{name}_output", weight, bias)


def _compute_resampling_matrix(input_size: int, output_size: int) -> Array:
    """Return antialiased bicubic resampling of one axis, as timm uses, as (output, input)."""
    import numpy as np
    from PIL import Image

    identity = Image.fromarray(np.eye(input_size, dtype=np.float32))
    return np.asarray(identity.resize((input_size, output_size), Image.Resampling.BICUBIC))
