"""The built-in backbones: one record for each set of weights."""

from search_spaces.backbones.backbone import Backbone, Choices
from search_spaces.backbones.convnext import ConvNext
from search_spaces.backbones.mobilenet import EFFICIENTNET_B0, MOBILENET_V2, MOBILENET_V3_LARGE
from search_spaces.backbones.vgg import Vgg
from search_spaces.backbones.vit import VisionTransformer
from search_spaces.backbones.weights import Weights

# Each input size costs one pass of the backbone over the images, so a CPU screens only the
# first that is cheap enough.
_RECORDS = (
    Backbone(
        name="mobilenetv2",
        title="MobileNetV2",
        weights=Weights(
            repo="timm/mobilenetv2_100.ra_in1k",
            revision="5afa12513b048c79b9147a5d210e9bdc50035481",
            checksum="55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
            file_bytes=14_184_144,
            license="apache-2.0",
        ),
        architecture=MOBILENET_V2,
        input_sizes=Choices(cpu=(288,), gpu=(288, 224, 320)),
        tuned_block_counts=Choices(cpu=(0, 2, 3), gpu=(0, 2, 3)),
        feature_layers=(3, 5, 6, 8),
        macs_per_second=32e9,
    ),
    Backbone(
        name="vgg16",
        title="VGG16",
        weights=Weights(
            repo="timm/vgg16.tv_in1k",
            revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
            checksum="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
            file_bytes=553_432_986,
            license="bsd-3-clause",
        ),
        architecture=Vgg(depths=(2, 2, 3, 3, 3)),
        input_sizes=Choices(cpu=(160,), gpu=(224, 160)),
        tuned_block_counts=Choices(cpu=(0, 1), gpu=(0, 1, 2)),
        feature_layers=(2, 3, 4, 5),
        macs_per_second=46e9,
    ),
    Backbone(
        name="dinov2-small",
        title="DINOv2-S",
        weights=Weights(
            repo="timm/vit_small_patch14_dinov2.lvd142m",
            revision="4610ca143709d58a633b6397a74412c2c3842454",
            checksum="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
            file_bytes=88_240_510,
            license="apache-2.0",
        ),
        architecture=VisionTransformer(width=384, depth=12, patch_size=14),
        input_sizes=Choices(cpu=(224,), gpu=(224, 336)),
        tuned_block_counts=Choices(cpu=(0, 3), gpu=(0, 3, 6)),
        feature_layers=(3, 6, 9, 12),
        macs_per_second=40e9,
    ),
    Backbone(
        name="dinov2-base",
        title="DINOv2-B",
        weights=Weights(
            repo="timm/vit_base_patch14_dinov2.lvd142m",
            revision="4685c99dabffe5affac90bd99dbffd25801ae58d",
            checksum="55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
            file_bytes=346_334_872,
            license="apache-2.0",
        ),
        architecture=VisionTransformer(width=768, depth=12, patch_size=14),
        input_sizes=Choices(cpu=(224, 168), gpu=(224, 336)),
        tuned_block_counts=Choices(cpu=(0, 2), gpu=(0, 3, 6)),
        feature_layers=(3, 6, 9, 12),
        macs_per_second=40e9,
    ),
    Backbone(
        name="convnext-tiny",
        title="ConvNeXt-T",
        weights=Weights(
            repo="timm/convnext_tiny.fb_in22k",
            revision="342f2588bb2ea79d793d0712c9be16ec6ae0149a",
            checksum="2b40f8d53b566a8c08c0c75f93ff5ac6fa33bd213afb27ee40766af7ffe5943b",
            file_bytes=178_481_432,
            license="apache-2.0",
        ),
        architecture=ConvNext(widths=(96, 192, 384, 768), depths=(3, 3, 9, 3)),
        input_sizes=Choices(cpu=(224,), gpu=(224, 320)),
        tuned_block_counts=Choices(cpu=(0, 1), gpu=(0, 1, 2)),
        feature_layers=(1, 2, 3, 4),
        macs_per_second=37e9,
    ),
    Backbone(
        name="efficientnet-b0",
        title="EfficientNet-B0",
        weights=Weights(
            repo="timm/efficientnet_b0.ra_in1k",
            revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
            checksum="d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
            file_bytes=21_355_344,
            license="apache-2.0",
        ),
        architecture=EFFICIENTNET_B0,
        input_sizes=Choices(cpu=(224,), gpu=(224, 288)),
        tuned_block_counts=Choices(cpu=(0, 2, 3), gpu=(0, 2, 3)),
        feature_layers=(3, 5, 6, 8),
        macs_per_second=19e9,
    ),
    Backbone(
        name="mobilenetv3-large",
        title="MobileNetV3-L",
        weights=Weights(
            repo="timm/mobilenetv3_large_100.ra_in1k",
            revision="96f46a1c52932f27492dff66c72378eb99b443a7",
            checksum="f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
            file_bytes=22_058_321,
            license="apache-2.0",
        ),
        architecture=MOBILENET_V3_LARGE,
        input_sizes=Choices(cpu=(224,), gpu=(224, 288)),
        tuned_block_counts=Choices(cpu=(0, 2), gpu=(0, 2, 3)),
        feature_layers=(3, 5, 6, 7),
        macs_per_second=23e9,
    ),
)
BACKBONES = {backbone.name: backbone for backbone in _RECORDS}
