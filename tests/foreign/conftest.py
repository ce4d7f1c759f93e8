import pytest

from tests.models.server import allow_only_the_loopback


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """Some of ptlflow's models download a backbone as they are built."""
    allow_only_the_loopback(monkeypatch)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
