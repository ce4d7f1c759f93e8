"""Published files in torch's hub cache, checked by the hash in their names."""

import hashlib
import re
import sys
import threading
import urllib.request
from concurrent.futures import Future
from http.client import HTTPException, HTTPResponse
from pathlib import Path

import torch
from tqdm import tqdm

from flowrecon.io.atomic import atomic_path

# The seconds within which a server must first answer, and for which it may later fall silent.
_TO_ANSWER, _TO_GO_ON = 10.0, 60.0


def fetch(url: str, terms: str) -> Path:
    """The file in the cache. If it must be downloaded, ``terms`` are shown on standard error.

    Raises:
        OSError: If the download fails. It then leaves no file.
        ValueError: If the file in the cache is another than its name says.
    """
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if path.exists():
        if not _has_its_hash(path, path.name):
            raise ValueError(
                f"{path} is damaged or is another file, since its SHA-256 does not start with the "
                f"digits in its name. Delete it, and it is fetched anew from {url}"
            )
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary, _open(url) as response:
            print(f"Downloading {url} to {path.parent}\n{terms}", file=sys.stderr)
            bar = tqdm(total=response.length, unit="B", unit_scale=True, leave=False, disable=None)
            with bar, temporary.open("wb") as file:
                while chunk := response.read(2**16):
                    bar.update(file.write(chunk))
            if not _has_its_hash(temporary, path.name):
                raise OSError("what arrived is cut short, or is another file")
    except (OSError, HTTPException) as error:
        raise OSError(
            f"Could not download the weights ({getattr(error, 'reason', error)}). Fetch {url} in "
            f"another way, and save it as {path} (TORCH_HOME moves that folder). {terms}"
        ) from error
    return path


def _open(url: str) -> HTTPResponse:
    """urllib's timeout counts anew for each of a host's addresses, and omits looking them up."""
    response: Future[HTTPResponse] = Future()

    def connect() -> None:
        try:
            response.set_result(urllib.request.urlopen(url, timeout=_TO_GO_ON))
        except Exception as error:
            response.set_exception(error)

    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    thread.join(_TO_ANSWER)
    if not response.done():
        raise TimeoutError(f"no answer within {_TO_ANSWER:g} seconds")
    return response.result()


def _has_its_hash(path: Path, name: str) -> bool:
    """By torch's rule, a name such as ``raft-01064c6d.pth`` holds the start of the SHA-256."""
    if not (digits := re.search(r"-([0-9a-f]{8,})\.\w+$", name)):
        raise ValueError(f"{name} has no hash in its name, so it cannot be checked. Name its path.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(digits[1])
