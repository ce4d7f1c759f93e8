import tarfile

import pytest

from tests.released.records import HERE, RECORDS


@pytest.fixture(scope="module", params=list(RECORDS))
def release_name(request):
    return request.param


@pytest.fixture(scope="module")
def release(release_name):
    return RECORDS[release_name]


@pytest.fixture(scope="session")
def unpacked():
    return {}


@pytest.fixture
def files(release_name, unpacked, tmp_path_factory):
    """The folder of what the release wrote. Copy what a test changes."""
    if release_name not in unpacked:
        folder = tmp_path_factory.mktemp("released")
        with tarfile.open(HERE / f"{release_name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        unpacked[release_name] = folder
    return unpacked[release_name]
