"""Downloads pretrained weights from Hugging Face."""

from contextlib import suppress
from pathlib import Path

from clogcd.utils.errors import InputError, format_option
from clogcd.utils.progress import logger

WEIGHTS_FILE = "model.safetensors"
PROBE_TIMEOUT_SECONDS = 5
MAX_TIMEOUT_SECONDS = 3600


def fetch_weights(name: str, repository: str, revision: str | None) -> Path:
    """Returns the weights file of the backbone `name`. One that is not cached, or is truncated, is downloaded.

    Args:
        name: The backbone, for messages.
        repository: The repository, as `owner/name`.
        revision: A commit. None is the default branch, as it was when it was first downloaded.

    Raises:
        InputError: If the download fails. There is no fallback to random weights.
    """
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    # The environment sets these, and a very large one overflows the socket's timeout.
    for setting in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, setting, min(getattr(constants, setting), MAX_TIMEOUT_SECONDS))
    try:
        cached = hub.try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
        if isinstance(cached, str) and _is_complete(cached):
            return Path(cached)
        _probe_endpoint(constants.ENDPOINT)
        logger.info("Downloading %s", repository)
        is_damaged = isinstance(cached, str)
        return Path(hub.hf_hub_download(repository, WEIGHTS_FILE, revision=revision, force_download=is_damaged))
    except Exception as error:  # the hub passes on the exception types of its HTTP and Xet clients
        command = f"clogcd fetch --net {name}" if revision else f"hf download {repository} {WEIGHTS_FILE}"
        advice = f"Run `{command}` where {constants.ENDPOINT} can be reached"
        if isinstance(error, errors.RemoteEntryNotFoundError):
            advice = f"Choose a repository that has a {WEIGHTS_FILE}"
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            advice = "Check the repository's name, and run `hf auth login` if it is private or gated"
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        raise InputError(
            f"The pretrained weights of {name} ({repository}) are not on this machine and could not be downloaded: "
            f"{cause or error}\n{advice}, or pass a file as {format_option('weights')}."
        ) from error


def _is_complete(file: str) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "numpy"):
            return True
    except SafetensorError:
        return False


def _probe_endpoint(url: str) -> None:
    """Fails at once where the hub would retry for minutes. Its own client has its certificates and proxies."""
    import httpx2
    import huggingface_hub as hub

    with suppress(httpx2.ReadError, httpx2.ReadTimeout, httpx2.RemoteProtocolError):  # the download retries these
        hub.get_session().head(url, timeout=PROBE_TIMEOUT_SECONDS, follow_redirects=False)
