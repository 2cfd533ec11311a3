"""Pretrained networks, divided into blocks. Keras and NumPy are imported only to build layers."""

from search_spaces.backbones.backbone import POOLINGS, Architecture, Backbone, Choices, Shape
from search_spaces.backbones.registry import BACKBONES
from search_spaces.backbones.resolve import decode_backbone, encode_backbone, resolve_backbone
from search_spaces.backbones.weights import (
    WEIGHTS_DIRECTORY_VARIABLE,
    Weights,
    WeightsUnavailableError,
    fetch_weights_file,
    find_weights_file,
)

__all__ = [
    "BACKBONES",
    "POOLINGS",
    "WEIGHTS_DIRECTORY_VARIABLE",
    "Architecture",
    "Backbone",
    "Choices",
    "Shape",
    "Weights",
    "WeightsUnavailableError",
    "decode_backbone",
    "encode_backbone",
    "fetch_weights_file",
    "find_weights_file",
    "resolve_backbone",
]
