"""Calls from many threads at once, and from the workers of a DataLoader."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import flowrecon as fr
from tests.tools.everything import Everything, assert_same, inputs, outcome

BACKENDS = ("native", "kornia", "reference")


def test_many_threads_share_one_module(module, backend_device):
    calls = [inputs(backend_device, size=(7 + i, 10 + i)) for i in range(6)]
    start = threading.Barrier(len(calls), timeout=60)

    def work(args):
        start.wait()
        return outcome(module, args)

    with ThreadPoolExecutor(len(calls)) as pool:
        assert_same(list(pool.map(work, calls)), [outcome(module, args) for args in calls])


def test_a_transform_in_one_thread_leaves_another_right(module, args):
    with torch.autograd.forward_ad.dual_level(), ThreadPoolExecutor(1) as pool:
        found = pool.submit(outcome, module, args).result()
    assert_same(found, outcome(module, args))


class Results(Dataset):
    """An item for each backend. One warp is large enough to ask for torch's threads."""

    def __init__(self):
        self.module, self.args = Everything(), inputs()
        self.large = torch.rand(1, 3, 200, 300), torch.randn(1, 2, 200, 300)

    def __len__(self):
        return len(BACKENDS)

    def __getitem__(self, index):
        with fr.use_backend(BACKENDS[index]), torch.no_grad():
            return self.module(*self.args), fr.resample2d(*self.large)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    data, threads = Results(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        # The pool has run before the fork: a child that used it again would hang.
        expected = [data[index] for index in range(len(data))]
        loader = DataLoader(data, None, num_workers=1, multiprocessing_context=start, timeout=300)
        assert_same(list(loader), expected, 1e-6)
    finally:
        torch.set_num_threads(threads)
