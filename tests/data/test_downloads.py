import hashlib
import random
from dataclasses import replace

import pytest
from loopback_server import serve_file

from clogcd import InputError
from clogcd.data.downloads import fetch_dataset
from clogcd.data.manifests import load_manifest

CONTENT = random.Random(0).randbytes(2**20)


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    requested = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", requested.append)
    return requested


@pytest.fixture
def server():
    with serve_file(CONTENT) as running:
        yield running


def fetch_content(server, cache_directory):
    download = {"file": "data.bin", "url": f"{server.url}/data.bin", "md5": hashlib.md5(CONTENT).hexdigest()}
    directory = fetch_dataset(replace(load_manifest("crc"), downloads=[download]), cache_directory)
    return (directory / "data.bin").read_bytes()


@pytest.mark.parametrize(
    "faults", [[429], [500, 502, 503, 504], [202], ["disconnect"], ["cut", 503, "cut"], ["cut", "ignore range"]]
)
def test_fetch_dataset_retries_with_own_user_agent(server, tmp_path, faults):
    server.faults["GET"] = list(faults)
    assert fetch_content(server, tmp_path) == CONTENT
    assert {headers["User-Agent"][:7] for _, headers in server.requests} == {"clogcd/"} and not server.faults["GET"]


def test_fetch_dataset_obeys_retry_after(server, tmp_path, delays):
    server.faults["GET"], server.error_headers = [429], {"Retry-After": "60"}
    assert fetch_content(server, tmp_path) == CONTENT and delays == [60]


def test_fetch_dataset_resumes_in_next_call(server, tmp_path):
    server.faults["GET"] = ["cut", *[503] * 6]
    with pytest.raises(InputError, match=r"503.*resumes"):
        fetch_content(server, tmp_path)
    assert fetch_content(server, tmp_path) == CONTENT
    assert server.requests[-1][1]["Range"] == f"bytes={len(CONTENT) // 2}-"


@pytest.mark.parametrize("size", [100, 2 * len(CONTENT)])
def test_fetch_dataset_restarts_after_damaged_partial_download(server, tmp_path, size):
    (tmp_path / "data" / "crc").mkdir(parents=True)
    (tmp_path / "data" / "crc" / f".{hashlib.md5(CONTENT).hexdigest()}.download").write_bytes(bytes(size))
    assert fetch_content(server, tmp_path) == CONTENT


@pytest.mark.parametrize(
    ("fault", "expected"),
    [(202, "202 with no content"), ("page", "a web page"), (403, "403"), ("cut", "Connection broken")],
)
def test_fetch_dataset_names_persistent_fault_and_not_checksum(server, tmp_path, fault, expected):
    server.faults["GET"] = [fault] * 100
    with pytest.raises(InputError, match=expected) as caught:
        fetch_content(server, tmp_path)
    assert "MD5" not in str(caught.value)


def test_fetch_dataset_trusts_only_system_certificates(tmp_path, monkeypatch):
    with serve_file(CONTENT, tmp_path) as server:
        with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch_content(server, tmp_path)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
        assert fetch_content(server, tmp_path) == CONTENT
