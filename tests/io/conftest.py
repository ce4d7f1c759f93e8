import pytest


@pytest.fixture
def put(tmp_path):
    """Store bytes under a name, and return the path."""

    def store(name, data):
        path = tmp_path / name
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        return path

    return store
