"""Under `make sanitize`: a clean run means something only if a fault would have been seen."""

import multiprocessing
import os

import pytest
import torch

from tests import backends

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def report_of(library, image, tmp_path):
    """What the sanitizers say of a launch that Python's checks would have refused."""

    def launch():
        os.dup2(log.fileno(), 2)
        flow, out = torch.zeros(1, 2, 4, 16), torch.zeros(1, 1, 4, 16)
        library.launch("gather", (image, flow, None, None), (out,), (False, False, False))

    with (tmp_path / "log").open("w") as log:
        child = multiprocessing.get_context("fork").Process(target=launch)
        child.start()
        child.join()
    assert child.exitcode != 0
    return (tmp_path / "log").read_text()


@pytest.fixture(params=backends.KERNELS)
def library(request):
    return backends.library(request.param)


def test_a_read_past_a_tensor_is_seen(library, tmp_path):
    image = torch.zeros(1, 1, 4, 16)
    image.untyped_storage().resize_(3 * 16 * 4)
    assert "heap-buffer-overflow" in report_of(library, image, tmp_path)


def test_undefined_behaviour_is_seen(library, tmp_path):
    misaligned = torch.frombuffer(bytearray(600), dtype=torch.float32, offset=1, count=128)
    image = misaligned.view(1, 1, 4, 32)[..., ::2]
    assert "misaligned address" in report_of(library, image, tmp_path)
