import hashlib
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save

from search_spaces.backbones import (
    BACKBONES,
    Weights,
    WeightsUnavailableError,
    fetch_weights_file,
    find_weights_file,
)

CONTENT = b"weights " * 100
WEIGHTS = Weights(
    "timm/vgg16.tv_in1k", "a" * 40, hashlib.sha256(CONTENT).hexdigest(), len(CONTENT), "mit"
)
BACKBONE = replace(BACKBONES["vgg16"], weights=WEIGHTS)


def set_hub_port(monkeypatch, port):
    template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")


@pytest.fixture(autouse=True)
def isolate_hub(monkeypatch, tmp_path):
    """Use an empty hub cache, and a hub on a local port that rejects connections."""
    monkeypatch.delenv("CATDOG_WEIGHTS_DIR", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        set_hub_port(monkeypatch, unused_socket.getsockname()[1])
        yield


@pytest.fixture
def hub(monkeypatch, isolate_hub):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            self.send_response(200)
            self.send_header("X-Repo-Commit", WEIGHTS.revision)
            self.send_header("ETag", WEIGHTS.checksum)
            self.send_header("Content-Length", str(len(server.content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.content = [], CONTENT
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        set_hub_port(monkeypatch, server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def write_weights_file(monkeypatch, tmp_path):
    def write_file(name, content=CONTENT):
        path = tmp_path / "weights" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        monkeypatch.setenv("CATDOG_WEIGHTS_DIR", str(tmp_path / "weights"))
        return path

    return write_file


@pytest.mark.parametrize(
    "name",
    [
        "vgg16.safetensors",
        "model.safetensors",
        "model (1).safetensors",
        "model.safetensors?download=true",
        "vgg16.tv_in1k/model.safetensors",
        "timm/vgg16.tv_in1k/model.safetensors",
        "huggingface/hub/models--timm--vgg16.tv_in1k/snapshots/main/model.safetensors",
    ],
)
def test_fetch_finds_file_in_any_directory_layout(write_weights_file, name):
    write_weights_file("._vgg16.safetensors", b"metadata")
    write_weights_file("resnet.safetensors", b"another model")
    path = write_weights_file(name)
    assert fetch_weights_file(BACKBONE) == path


def test_weights_directory_variable_accepts_file_path(write_weights_file, monkeypatch):
    path = write_weights_file("model.safetensors")
    monkeypatch.setenv("CATDOG_WEIGHTS_DIR", str(path))
    assert fetch_weights_file(BACKBONE) == path
    assert find_weights_file(BACKBONES["mobilenetv2"]) is None


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("vgg16.safetensors", CONTENT[:-1], "799 bytes, not 800"),
        ("model.safetensors", b"", "0 bytes, not 800"),
        ("VGG-16/model.safetensors", b"version https://git-lfs", "23 bytes"),
        ("anything", CONTENT.upper(), "checksum differs"),
    ],
)
def test_fetch_raises_with_path_of_corrupt_file(
    write_weights_file, name, content, expected_message
):
    path = write_weights_file(name, content)
    with pytest.raises(WeightsUnavailableError, match=expected_message) as error:
        fetch_weights_file(BACKBONE)
    assert str(path) in str(error.value)


def test_fetch_raises_on_missing_weights_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("CATDOG_WEIGHTS_DIR", str(tmp_path / "typo"))
    with pytest.raises(WeightsUnavailableError, match="typo, which does not exist"):
        fetch_weights_file(BACKBONE)


def test_fetch_without_network_raises_with_offline_instructions():
    assert find_weights_file(BACKBONE) is None
    with pytest.raises(WeightsUnavailableError, match="set CATDOG_WEIGHTS_DIR") as error:
        fetch_weights_file(BACKBONE)
    assert WEIGHTS.url in str(error.value)


def test_fetch_downloads_pinned_revision_once(hub):
    assert find_weights_file(BACKBONE) is None
    assert not hub.requests
    path = fetch_weights_file(BACKBONE)
    assert path.read_bytes() == CONTENT
    assert set(hub.requests) == {f"/{WEIGHTS.repo}/resolve/{WEIGHTS.revision}/model.safetensors"}
    hub.requests.clear()
    assert fetch_weights_file(BACKBONE) == path
    assert not hub.requests


def test_fetch_raises_until_corrupt_download_is_removed(hub, tmp_path):
    hub.content = CONTENT.upper()
    for _ in range(2):
        with pytest.raises(WeightsUnavailableError, match="checksum differs") as error:
            fetch_weights_file(BACKBONE)
    hub.content = CONTENT
    (tmp_path / str(error.value).split(" is corrupt")[0]).unlink()
    assert fetch_weights_file(BACKBONE).read_bytes() == CONTENT


@pytest.mark.parametrize("name", ["model.safetensors", "vgg16_bn/model.safetensors"])
def test_find_ignores_intact_file_of_another_model(write_weights_file, name):
    write_weights_file(name, save({"weight": np.zeros(3)}))
    assert find_weights_file(BACKBONE) is None


def test_find_detects_file_modified_after_first_call(write_weights_file):
    path = write_weights_file("vgg16.safetensors")
    assert find_weights_file(BACKBONE) == path
    path.write_bytes(CONTENT[:-1])
    with pytest.raises(WeightsUnavailableError, match="799 bytes"):
        find_weights_file(BACKBONE)


def test_package_imports_without_keras_or_numpy():
    script = "import sys, search_spaces.backbones; assert not {'keras', 'numpy'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_download_reports_progress(hub):
    calls = []
    fetch_weights_file(BACKBONE, on_progress=lambda *byte_counts: calls.append(byte_counts))
    assert calls[-1] == (len(CONTENT), len(CONTENT))


def test_download_shows_progress_bar_on_terminal(hub, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fetch_weights_file(BACKBONE)
    assert f"Downloading {WEIGHTS.repo}: 100%" in capsys.readouterr().err
