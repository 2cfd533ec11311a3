"""Encodes images as data URIs, so that the report is a single file."""

import base64
import io
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

MAX_THUMBNAIL_SIZE = 224


def encode_data_uri(content: bytes, media_type: str) -> Markup:
    return Markup(f"data:{media_type};base64,{base64.b64encode(content).decode()}")


def encode_thumbnail(pixels: NDArray[Any]) -> Markup:
    return _encode_jpeg(Image.fromarray(pixels))


def encode_saliency_overlay(pixels: NDArray[Any], saliency_map: NDArray[Any]) -> Markup:
    """Blend `saliency_map` over a greyscale copy of `pixels`, so only the map has colour."""
    greyscale = Image.fromarray(pixels).convert("L").convert("RGB")
    upsampled_map = Image.fromarray(saliency_map.astype("float32")).resize(
        greyscale.size, Image.Resampling.BICUBIC
    )
    colours = colormaps["inferno"](np.asarray(upsampled_map), bytes=True)[..., :3]
    return _encode_jpeg(Image.blend(greyscale, Image.fromarray(colours), 0.55))


def _encode_jpeg(image: Image.Image) -> Markup:
    image.thumbnail((MAX_THUMBNAIL_SIZE, MAX_THUMBNAIL_SIZE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=78, optimize=True)
    return encode_data_uri(buffer.getvalue(), "image/jpeg")
