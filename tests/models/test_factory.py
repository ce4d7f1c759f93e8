"""A factory's name builds the network that it names, or none."""

import sys

import pytest

from flowrecon.models.factory import build


def test_a_file_is_not_mistaken_for_another_of_its_name(tmp_path, monkeypatch, request):
    monkeypatch.setattr(sys, "path", list(sys.path))
    request.addfinalizer(lambda: sys.modules.pop("twin_net", None))
    for layer in ("ReLU", "Tanh"):
        (tmp_path / layer).mkdir()
        (tmp_path / layer / "twin_net.py").write_text(f"from torch.nn import {layer} as build")
    for _ in range(2):
        assert type(build(f"{tmp_path}/ReLU/twin_net.py:build")).__name__ == "ReLU"
    with pytest.raises(ValueError, match=r"already stands for .*ReLU.twin_net\.py\. Rename"):
        build(f"{tmp_path}/Tanh/twin_net.py:build")
