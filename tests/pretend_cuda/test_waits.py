"""A fit on a GPU waits once for each batch, to learn whether its frames are finite."""

import contextlib

import pytest
import torch

import flowrecon as fr
from flowrecon.fit.pairs import Model, fit_pairs
from flowrecon.motion import methods
from tests.cli.conftest import _in_empty_folder, run  # noqa: F401
from tests.cli.results import rows
from tests.motion.test_results import crossing, write

# ruff: noqa: F811 (the fixture)


@contextlib.contextmanager
def counted_waits():
    """Yields the length of each tensor that `tolist` reads from the GPU. Any other wait raises."""
    lengths, tolist = [], torch.Tensor.tolist

    def noting(tensor):
        if tensor.is_cuda:
            lengths.append(len(tensor))
            torch.cuda.set_sync_debug_mode("default")
            tensor = tensor.cpu()
            torch.cuda.set_sync_debug_mode("error")
        return tolist(tensor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "tolist", noting)
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield lengths
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("motion", ["objects", "smooth"])
def test_a_batch_waits_once(motion, gaps):
    scene = torch.nn.functional.interpolate(torch.rand(2, 3, 16, 17), (64, 68), mode="bicubic")
    scene[0, :, :3] = torch.nan if gaps else 0
    first, second = scene[..., 2:].cuda(), scene[..., :-2].cuda()
    with counted_waits() as waits:
        if motion == "objects":
            flow = fr.fit_flow(first, second, motion=motion, fast=True)
        else:
            flow = fit_pairs(first, second, Model(motion, 8.0, 0.6), fast=True).flow
    assert waits == [2]
    assert flow[:, 0].cpu().nanmedian().item() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("motion", ["auto", "objects", "smooth"])
def test_the_fast_command_waits_once_for_each_batch(run, monkeypatch, motion):
    write(crossing(6))
    monkeypatch.setattr(methods, "_BATCH_PAIRS", 3)
    fit, counts = methods.Fitting.__call__, []

    def counted_from_the_first(method, batch):
        """Trying the device and choosing the model come before it, and may wait."""
        if not counts:
            counts.append(stack.enter_context(counted_waits()))
        return fit(method, batch)

    monkeypatch.setattr(methods.Fitting, "__call__", counted_from_the_first)
    with contextlib.ExitStack() as stack:
        run(f"fit a --fast --motion {motion} -o out --table t.csv --fps 1")
    assert counts == [[3, 2]] and len(rows("t.csv")) == 5
