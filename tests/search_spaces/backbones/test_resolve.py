import json
import shutil

import pytest
from huggingface_hub import constants

from results.errors import InputError
from search_spaces.backbones import (
    BACKBONES,
    WeightsUnavailableError,
    decode_backbone,
    encode_backbone,
    fetch_weights_file,
    resolve_backbone,
)

VIT_NAME = "vit_small_patch14_reg4_dinov2"


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_built_in_record_resolves_and_survives_json(backbone):
    assert resolve_backbone(backbone.name) == resolve_backbone(backbone.weights.repo) == backbone
    assert decode_backbone(json.loads(json.dumps(encode_backbone(backbone)))) == backbone


@pytest.mark.parametrize("name", sorted(BACKBONES.keys() - {"dinov2-base"}))
def test_architecture_inferred_from_file_equals_built_in_one(name, real_weights, tmp_path):
    expected = BACKBONES[name]
    (tmp_path / "model.safetensors").symlink_to(real_weights(name))
    config = {
        "architecture": expected.weights.repo.removeprefix("timm/").split(".")[0],
        "pretrained_cfg": {"mean": expected.mean, "std": expected.std},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    actual = resolve_backbone(tmp_path)
    assert actual.architecture == expected.architecture
    assert actual.feature_layers == expected.feature_layers
    assert actual.weights.checksum == expected.weights.checksum


def test_directory_supplies_preprocessing_and_license(write_timm_directory):
    directory = write_timm_directory(VIT_NAME)
    backbone = resolve_backbone(str(directory))
    assert (backbone.mean, backbone.std) == ((0.5,) * 3, (0.25,) * 3)
    assert backbone.get_output_shape(28, 1) == (9, 64)
    assert backbone.weights.license == "mit"
    assert decode_backbone(encode_backbone(backbone)) == backbone
    (directory / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    assert resolve_backbone(directory).weights.license == "apache-2.0"


def test_moved_directory_is_found_by_checksum(write_timm_directory, tmp_path, monkeypatch):
    directory = write_timm_directory(VIT_NAME)
    backbone = resolve_backbone(directory)
    assert fetch_weights_file(backbone) == directory / "model.safetensors"
    new_directory = directory.rename(tmp_path / "moved")
    with pytest.raises(WeightsUnavailableError, match=backbone.weights.checksum):
        fetch_weights_file(backbone)
    monkeypatch.setenv("CATDOG_WEIGHTS_DIR", str(tmp_path))
    assert fetch_weights_file(backbone) == new_directory / "model.safetensors"


def test_cached_hub_name_resolves_offline(write_timm_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(WeightsUnavailableError, match="pass that directory as --backbone"):
        resolve_backbone("timm/convnext_atto.test")
    repo_directory, revision = tmp_path / "hub" / "models--timm--convnext_atto.test", "a" * 40
    shutil.copytree(write_timm_directory("convnext_atto"), repo_directory / "snapshots" / revision)
    (repo_directory / "refs").mkdir()
    (repo_directory / "refs" / "main").write_text(revision)
    backbone = resolve_backbone("timm/convnext_atto.test")
    assert (backbone.name, backbone.weights.revision) == ("convnext_atto.test", revision)
    assert fetch_weights_file(backbone).is_relative_to(repo_directory)


@pytest.mark.parametrize(
    ("architecture", "config", "expected_message"),
    [
        ("resnet50", {}, "unsupported architecture resnet50.*mobilenetv2.*vgg.*dinov2.*convnext"),
        ("vit_base_patch16_siglip_224", {}, "unsupported architecture"),
        ("efficientnet_b0", {}, "has no tensor"),
        ("convnext_tiny", {"model_args": {"act_layer": "relu"}}, "model_args: act_layer"),
        ("convnext_tiny", {"pretrained_cfg": {}}, "not a timm configuration.*mean"),
    ],
)
def test_unsupported_model_raises(write_timm_directory, architecture, config, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_backbone(write_timm_directory(architecture, **config))


def test_invalid_reference_raises(write_timm_directory):
    with pytest.raises(InputError, match=r"models/typo is not a built-in backbone .*vgg16"):
        resolve_backbone("models/typo")
    directory = write_timm_directory(VIT_NAME)
    (directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="is corrupt"):
        resolve_backbone(directory)
    (directory / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        resolve_backbone(directory)


def test_decode_raises_on_unknown_family():
    with pytest.raises(InputError, match="family 'ResNet'"):
        decode_backbone(encode_backbone(BACKBONES["vgg16"]) | {"family": "ResNet"})
