import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from data.image_sets import build_zip, generate_files

from results.errors import CatdogError, InputError
from tuner.data.dataset import load_dataset
from tuner.data.download import download_dataset

ZIP = build_zip(generate_files("PetImages/{c}/{n}.jpg", c=["Cat", "Dog"]))


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        range_header = self.headers.get("Range") if server.supports_range else None
        start = int(range_header.removeprefix("bytes=").rstrip("-")) if range_header else 0
        server.offsets.append(start)
        self.send_response(206 if range_header else 200)
        self.send_header("Content-Length", len(server.content) - start)
        self.end_headers()
        self.wfile.write(
            server.content[start:][: server.byte_limits.pop(0) if server.byte_limits else None]
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), RangeRequestHandler) as server:
        server.content, server.supports_range = ZIP, True
        server.byte_limits, server.offsets = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def download_zip(server, directory, **options):
    url = f"http://127.0.0.1:{server.server_port}/pets.zip"
    return download_dataset(directory, url, hashlib.sha256(ZIP).hexdigest(), len(ZIP), **options)


def test_download_is_a_dataset_and_is_fetched_once(server, tmp_path):
    assert download_zip(server, tmp_path) == download_zip(server, tmp_path)
    assert server.offsets == [0]
    assert load_dataset(tmp_path).classes == ("Cat", "Dog")


def test_download_rejects_foreign_file_unless_forced(server, tmp_path):
    (tmp_path / "pets.zip").write_text("notes")
    with pytest.raises(InputError, match=r"pets\.zip.*--force"):
        download_zip(server, tmp_path)
    assert (server.offsets, (tmp_path / "pets.zip").read_text()) == ([], "notes")
    assert download_zip(server, tmp_path, force=True).read_bytes() == ZIP


def test_interrupted_download_resumes(server, tmp_path):
    server.byte_limits = [1000, 500, 0, 0, 0]
    with pytest.raises(CatdogError, match="Run the command again"):
        download_zip(server, tmp_path)
    assert download_zip(server, tmp_path).read_bytes() == ZIP
    assert server.offsets == [0, 1000, *[1500] * 4]


def test_download_restarts_if_server_ignores_range(server, tmp_path):
    server.supports_range, server.byte_limits = False, [1000]
    assert download_zip(server, tmp_path).read_bytes() == ZIP


@pytest.mark.parametrize("content", [ZIP[::-1], ZIP[:99], ZIP * 2], ids=["other", "short", "long"])
def test_checksum_mismatch_deletes_file_and_suggests_data_option(content, server, tmp_path):
    server.content = content
    with pytest.raises(CatdogError, match=r"checksum.*--data"):
        download_zip(server, tmp_path)
    assert not any(path.stat().st_size for path in tmp_path.iterdir())
