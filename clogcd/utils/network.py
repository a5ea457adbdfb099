"""Downloads a file over HTTP, with retries and resumption."""

import ssl
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from clogcd.utils.progress import report_progress
from clogcd.utils.version import __version__

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 60
CHUNK_SIZE = 2**16
MAX_STALLED_ATTEMPTS = 5
# Zenodo blocks the default user agent of requests. Byte ranges are only meaningful without a content encoding.
HEADERS = {"User-Agent": f"clogcd/{__version__}", "Accept-Encoding": "identity"}
# An offline machine or an untrusted certificate fails at once. figshare's firewall answers 202 without a body.
RETRY = Retry(
    total=5,
    connect=1,
    other=0,
    status_forcelist=(202, 408, 429, *range(500, 600)),
    backoff_factor=1,
    retry_after_max=120,
    raise_on_status=False,
)


class _SystemTrustAdapter(HTTPAdapter):
    """Also trusts the system's certificates, among which an institution installs its proxy's."""

    def build_connection_pool_key_attributes(self, *arguments: Any, **keywords: Any) -> Any:
        host_attributes, pool_attributes = super().build_connection_pool_key_attributes(*arguments, **keywords)
        return host_attributes, {**pool_attributes, "ssl_context": ssl.create_default_context()}


def download_file(url: str, file: Path, task: str) -> None:
    """Completes `file` with the content of `url`, and reports the progress as `task`.

    Raises:
        requests.RequestException: If the retries fail. `file` keeps the bytes so far, for the next call.
    """
    file.touch()
    max_size, stalled_count = file.stat().st_size, 0
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, _SystemTrustAdapter(max_retries=RETRY))
        while True:
            offset = file.stat().st_size
            headers = HEADERS | ({"Range": f"bytes={offset}-"} if offset else {})
            timeout = CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS
            with session.get(url, headers=headers, stream=True, timeout=timeout) as response:
                if offset and response.status_code == requests.codes.range_not_satisfiable:
                    return
                _check_response(response)
                try:
                    return _save_body(response, file, task)
                except requests.RequestException:
                    size = file.stat().st_size
                    max_size, stalled_count = max(size, max_size), 0 if size > max_size else stalled_count + 1
                    if stalled_count == MAX_STALLED_ATTEMPTS:
                        raise


def _check_response(response: requests.Response) -> None:
    response.raise_for_status()
    is_empty = response.headers.get("Content-Length") == "0"
    is_page = response.headers.get("Content-Type", "").startswith("text/html")
    if response.status_code not in (200, 206) or is_empty or is_page:
        content = "no content" if is_empty or not is_page else "a web page"
        raise requests.HTTPError(
            f"the server answered {response.status_code} with {content} instead of the file, as a firewall or a "
            "proxy's login does"
        )


def _save_body(response: requests.Response, file: Path, task: str) -> None:
    with file.open("ab" if response.status_code == 206 else "wb") as stream:  # a server may ignore the range
        length = response.headers.get("Content-Length", "")
        total = stream.tell() + int(length) if length.isdecimal() else 0
        for chunk in response.iter_content(CHUNK_SIZE):
            stream.write(chunk)
            if total:
                report_progress(task, min(stream.tell(), total), total, f"{total / 1e6:.0f} MB")
