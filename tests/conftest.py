import pytest
import torch

from tests import backends


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def _device_fixture(names):
    @pytest.fixture(params=names)
    def fixture(request):
        with backends.running_on(request.param) as device:
            yield device

    return fixture


# Every library, the twin and the kornia fallback.
device = _device_fixture(backends.ALL)
# The same without kornia: for what it cannot promise, and for ops in which it is the twin.
exact_device = _device_fixture([*backends.KERNELS, "reference"])
# Every library of kernels.
kernel_device = _device_fixture(backends.KERNELS)
# Each public backend once, for code above the ops.
backend_device = _device_fixture(
    ["native", "kornia", "reference", *(["cuda"] if torch.cuda.is_available() else [])]
)
