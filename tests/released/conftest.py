import json
import tarfile
from pathlib import Path

import pytest

RECORDS = sorted(Path(__file__).parent.glob("*.json"))


@pytest.fixture(scope="module", params=RECORDS, ids=lambda path: path.stem)
def record_path(request):
    return request.param


@pytest.fixture(scope="module")
def release(record_path):
    return json.loads(record_path.read_text())


@pytest.fixture(scope="module")
def files(record_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(record_path.with_suffix(".tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder
