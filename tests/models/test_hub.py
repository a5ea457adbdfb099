import huggingface_hub as hub
import numpy as np
import pytest
import safetensors.numpy
from helpers import run_python
from loopback_server import COMMIT, serve_file

from clogcd import InputError
from clogcd.models.hub import fetch_weights

CONTENT = safetensors.numpy.save({"kernel": np.arange(1000, dtype=np.float32)})


@pytest.fixture(autouse=True)
def delays(monkeypatch, tmp_path):
    """Gives the hub an empty cache and a new client, and lists its delays instead of waiting."""
    requested = []
    monkeypatch.setattr("time.sleep", requested.append)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    hub.close_session()
    yield requested
    hub.close_session()


def set_endpoint(monkeypatch, url):
    monkeypatch.setattr(hub.constants, "ENDPOINT", url)
    monkeypatch.setattr(hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def server(monkeypatch):
    with serve_file(CONTENT) as running:
        set_endpoint(monkeypatch, running.url)
        yield running


@pytest.mark.parametrize("revision", [COMMIT, None])
@pytest.mark.parametrize("faults", [{"HEAD": ["disconnect"] * 3}, {"HEAD": [503] * 3}, {"GET": [429, "cut"]}])
def test_fetch_weights_retries_then_uses_cache(server, faults, revision):
    server.faults = {method: list(each) for method, each in faults.items()}
    file = fetch_weights("resnet18", "owner/name", revision)
    server.requests.clear()
    assert file.read_bytes() == CONTENT
    assert fetch_weights("resnet18", "owner/name", revision) == file and not server.requests


@pytest.mark.parametrize("size", [0, 1000])
def test_fetch_weights_replaces_truncated_cached_file(server, size):
    fetch_weights("resnet18", "owner/name", COMMIT).write_bytes(CONTENT[:size])
    assert fetch_weights("resnet18", "owner/name", COMMIT).read_bytes() == CONTENT


def test_fetch_command_accepts_timeouts_that_overflow_socket(server, tmp_path):
    code = "from clogcd.cli import main; raise SystemExit(main(['fetch', '--net', 'resnet18']))"
    timeouts = dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), str(10**12))
    run_python(
        code,
        HF_ENDPOINT=server.url,
        HF_HOME=str(tmp_path),
        HF_HUB_CACHE=str(tmp_path),
        HF_HUB_DISABLE_TELEMETRY="1",
        **timeouts,
    )
    assert next(tmp_path.rglob("model.safetensors")).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("method", "fault", "code", "expected"),
    [
        ("HEAD", "disconnect", "", "disconnected"),
        ("GET", "disconnect", "", "disconnected"),
        ("HEAD", 404, "RepoNotFound", "Check the repository's name"),
        ("HEAD", 404, "EntryNotFound", "Choose a repository that has a model.safetensors"),
    ],
)
def test_fetch_weights_names_persistent_fault(server, method, fault, code, expected):
    server.faults[method], server.error_headers = [fault] * 100, {"X-Error-Code": code}
    with pytest.raises(InputError, match=expected):
        fetch_weights("resnet18", "owner/name", None)


@pytest.mark.parametrize(
    ("revision", "advice"), [(COMMIT, "clogcd fetch --net vgg16"), (None, "hf download owner/name")]
)
def test_fetch_weights_fails_offline_without_retries(monkeypatch, refusing_address, delays, revision, advice):
    set_endpoint(monkeypatch, refusing_address)
    with pytest.raises(InputError, match=advice):
        fetch_weights("vgg16", "owner/name", revision)
    assert not delays


def test_fetch_weights_trusts_only_certificates_of_hub_client(tmp_path, monkeypatch):
    with serve_file(CONTENT, tmp_path) as server:
        set_endpoint(monkeypatch, server.url)
        with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch_weights("resnet18", "owner/name", COMMIT)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
        hub.close_session()
        assert fetch_weights("resnet18", "owner/name", COMMIT).read_bytes() == CONTENT
