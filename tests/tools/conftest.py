import pytest

import flowrecon as fr
from tests.tools.everything import Everything, inputs


@pytest.fixture
def module(backend_device):
    return Everything().to(backend_device).double()


@pytest.fixture
def distinct_parts(backend_device):
    """For slow tools. Apart from the warp, the kornia backend is the reference."""
    names = ["resample2d", "offset", "Resample2d"] if fr.active_backend() == "kornia" else None
    return Everything(names).to(backend_device).double()


@pytest.fixture
def args(backend_device):
    return inputs(backend_device)
