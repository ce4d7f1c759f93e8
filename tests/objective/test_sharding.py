"""A sharded batch gives the loss and the gradients of the whole one."""

from functools import partial
from unittest import mock

import pytest
import torch
from torch import distributed as dist
from torch import nn

import flowrecon as fr
from flowrecon.objective.recipes import RECIPES
from tests.cpu_dataparallel import cpu_data_parallel
from tests.distributed import in_two_processes
from tests.objective.paths import Brightness, composed

SIZES = [(16, 24), (8, 12), (4, 6)]
# The last entry is SMURF again, reading the uncropped frames.
VARIANTS = [*((name, False) for name in RECIPES), ("smurf-sintel", True)]


class Model(nn.Module):
    """Flows that depend on parameters, and their loss."""

    def __init__(self, recipe, **overrides):
        super().__init__()
        self.gains = nn.Parameter(torch.linspace(0.7, 1.3, 2 * len(SIZES), dtype=torch.float64))
        self.criterion = fr.UnsupervisedLoss.from_recipe(recipe, **overrides)

    def forward(self, clip, seeds, step=None, **keywords):
        flows = [seed * gain for seed, gain in zip(seeds, self.gains, strict=True)]
        return self.criterion(clip, flows[: len(SIZES)], flows[len(SIZES) :], step, **keywords)


def batch(uncropped=False, hide_last=False):
    """Three clips of three frames, which two devices cannot share evenly."""
    generator = torch.Generator().manual_seed(1)
    options = {"generator": generator, "dtype": torch.float64}
    full_clip = 0.02 * torch.rand(3, 3, 3, 20, 30, **options)
    seeds = [0.5 * torch.randn(3, 2, 2, *size, **options) for size in 2 * SIZES]
    keywords = {"mask": torch.ones(3, 1, *SIZES[0], dtype=torch.bool)}
    keywords["mask"][1, :, :9] = False
    keywords["mask"][2] = not hide_last
    if uncropped:
        keywords.update(full_clip=full_clip, offset=torch.tensor([[3, 2]]).repeat(3, 1))
    return full_clip[..., 2:18, 3:27], [seed.requires_grad_() for seed in seeds], keywords


def outcome(model, clip, seeds, *step, **keywords):
    report = model(clip, seeds, *step, **keywords)
    loss = report.mean()
    return loss, report.summary(), torch.autograd.grad(loss, [*seeds, *model.parameters()])


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("hide_last", [False, True])
@pytest.mark.parametrize(("recipe", "uncropped"), VARIANTS)
def test_data_parallel_with_uneven_shards(recipe, uncropped, hide_last):
    model, (clip, seeds, keywords) = Model(recipe), batch(uncropped, hide_last)
    expected = outcome(model, clip, seeds, **keywords)
    with cpu_data_parallel(2):
        assert_same(outcome(nn.DataParallel(model), clip, seeds, **keywords), expected)


def with_users_terms():
    return Model("default", terms={"own": Brightness(0.5, decay=1), "off": Brightness(0)})


def test_data_parallel_with_a_users_term():
    model, (clip, seeds, keywords) = with_users_terms(), batch()
    with composed():
        expected = outcome(model, clip, seeds, **keywords)
    with cpu_data_parallel(2):
        assert_same(outcome(nn.DataParallel(model), clip, seeds, **keywords), expected)


def test_step_and_learnt_penalty_survive_a_batch_smaller_than_the_device_count():
    penalty = fr.Robust(q=nn.Parameter(torch.tensor(0.4, dtype=torch.float64)))
    terms = {"census": {"penalty": penalty}, "smooth": {"ramp": (0, 20)}}
    model = Model("default", terms=terms, masking={"start": 10})
    clip, seeds, _ = batch()
    for step in (5, 15):
        expected = outcome(model, clip, seeds, step)
        with cpu_data_parallel(4):
            parallel = nn.DataParallel(model)
            assert_same(outcome(parallel, clip, seeds, step), expected)
            assert_same(outcome(parallel, clip, seeds, step=torch.full((3,), step)), expected)


def _check_one_process(rank):
    rows = slice(0, 2) if rank == 0 else slice(2, 3)
    builders = [(partial(Model, recipe), uncropped) for recipe, uncropped in VARIANTS]
    for build, uncropped in [*builders, (with_users_terms, False)]:
        model, parallel = build(), nn.parallel.DistributedDataParallel(build())
        for hide_last in (False, True):
            clip, seeds, keywords = batch(uncropped, hide_last)
            loss, summary, gradients = outcome(model, clip, seeds, **keywords)
            shard = {key: value[rows] for key, value in keywords.items()}
            report = parallel(clip[rows], [seed[rows] for seed in seeds], **shard)
            with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
                shared_loss = report.mean(distributed=True)
                assert_same(report.summary(distributed=True), summary)
            assert all_reduce.call_count == 2
            parallel.zero_grad()
            shared_loss.backward()
            assert_same((shared_loss, parallel.module.gains.grad), (loss, gradients[-1]))


def test_two_processes_give_the_single_process_loss_and_gradient(tmp_path):
    in_two_processes(_check_one_process, tmp_path)
