"""The Reconstructor and the losses under nn.DataParallel and DDP."""

import copy

import pytest
import torch
from torch import nn

import flowrecon as fr
from tests import backends
from tests.cpu_dataparallel import cpu_data_parallel
from tests.distributed import in_two_processes
from tests.helpers import rand


class Network(nn.Module):
    """Two levels of flow for clips of three frames, and their masked losses."""

    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Conv2d(9, 4, 3, stride, 1) for stride in (1, 2))
        self.reconstructor = fr.Reconstructor((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
        learnt = fr.Charbonnier(torch.tensor(0.01), nn.Parameter(torch.tensor(0.45)))
        self.losses = nn.ModuleDict(
            {
                "ssim": fr.SSIMLoss(reduction="batch"),
                "photometric": fr.PhotometricLoss(reduction="batch"),
                "learnt": fr.PhotometricLoss(penalty=learnt, reduction="batch"),
                "census": fr.CensusLoss(window=3, reduction="batch"),
            }
        )
        self.smoothness = fr.SmoothnessLoss(edge=2.0, reduction="batch")
        self.double()

    def forward(self, clip, usable):
        result = self.reconstructor(clip, [4 * head(clip) for head in self.heads])
        terms = {}
        for level, (target, warped, flow) in enumerate(zip(*result, strict=True)):
            mask = fr.in_frame(flow) * usable.repeat_interleave(2).view(-1, 1, 1, 1)
            for name, loss in self.losses.items():
                terms[f"{name} {level}"] = loss(warped, target, mask)
            terms[f"smoothness {level}"] = self.smoothness(flow, target)
        return terms


def batch(size):
    """The last clip is masked out altogether, so that a whole shard may weigh nothing."""
    usable = rand(size)
    usable[-1] = 0
    return rand(size, 9, 10, 14), usable


def outcome(model, *inputs, distributed=False):
    model.zero_grad()
    loss = sum(term.mean(distributed) for term in model(*inputs).values())
    loss.backward()
    return loss, [parameter.grad.clone() for parameter in model.parameters()]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.fixture(params=["native", "kornia", "reference"])
def _cpu_backend(request):
    with fr.use_backend(request.param):
        yield


# Shards of 4 and 3; of 3, 3 and 1; of five times 2, and 1; and fewer clips than devices.
@pytest.mark.parametrize(("devices", "size"), [(2, 7), (3, 7), (8, 11), (8, 3)])
def test_data_parallel_gives_the_single_device_result(_cpu_backend, devices, size):
    network, inputs = Network(), batch(size)
    expected = outcome(network, *inputs)
    with cpu_data_parallel(devices):
        assert_same(outcome(nn.DataParallel(network), *inputs), expected)


def test_data_parallel_on_the_direct_path_to_the_kernels():
    # Following tensors across devices sends every call through torch.ops; a GPU does not.
    network, inputs = Network(), batch(7)
    expected = outcome(network, *inputs)
    with cpu_data_parallel(3, check_devices=False):
        assert_same(outcome(nn.DataParallel(network), *inputs), expected)


def test_reconstructions_are_gathered_in_order(_cpu_backend):
    module, clip, flows = fr.Reconstructor(), rand(5, 3, 3, 10, 14), [rand(5, 2, 2, 5, 7)]
    expected = module(clip, flows)
    with cpu_data_parallel(3):
        actual = nn.DataParallel(module)(clip, flows)
    assert_same(actual.reconstructions, expected.reconstructions)
    assert_same(actual, expected)


@pytest.mark.parametrize("statistics", [(), (None, None)])
@pytest.mark.parametrize("clip_shape", [(3, 3, 10, 14), (9, 10, 14)])
@pytest.mark.parametrize(("clips", "devices"), [(2, 4), (3, 2)])
def test_flattened_flows_that_miss_their_clips_are_refused(clips, devices, clip_shape, statistics):
    with cpu_data_parallel(devices), pytest.raises(ValueError, match=r"\(N, 2, T-1, h, w\)"):
        parallel = nn.DataParallel(fr.Reconstructor(*statistics))
        parallel(rand(clips, *clip_shape), [rand(2 * clips, 2, 5, 7)])


def test_mean_of_uneven_shards_is_not_a_mean_of_means(_cpu_backend):
    x = torch.tensor([1.0, 1.0, 4.0]).view(3, 1, 1, 1)
    with cpu_data_parallel(2):
        parallel = nn.DataParallel(fr.PhotometricLoss(penalty=fr.L1(), reduction="batch"))
        assert parallel(x, torch.zeros_like(x)).mean() == 2


def test_cosine_volume_does_not_depend_on_the_rest_of_the_batch(_cpu_backend):
    a, b = rand(2, 3, 4, 5, 7)
    whole = fr.correlation(a, b, radius=1, normalize="cosine")
    assert_same(fr.correlation(a[:1], b[:1], radius=1, normalize="cosine"), whole[:1])


def test_distributed_mean_without_a_process_group_is_the_mean():
    assert fr.WeightedSum(torch.tensor([2.0, 4.0]), torch.tensor([2.0, 1.0])).mean(True) == 2


def _check_one_process(rank):
    torch.manual_seed(0)
    network, inputs = Network(), batch(5)
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(network))
    for name in ("native", "kornia", "reference"):
        for split in (2, 4):
            shard = [tensor.tensor_split([split])[rank] for tensor in inputs]
            with backends.running_on(name):
                assert_same(outcome(parallel, *shard, distributed=True), outcome(network, *inputs))
    # Under join(), the manual's plain mean. The first process takes a second step alone.
    shards = [[tensor[rank : rank + 2] for tensor in inputs] for rank in range(2)]
    with parallel.join():
        found = [outcome(parallel, *shards[rank]) for _ in range(2 - rank)]
    alone = [torch.utils._pytree.tree_leaves(outcome(network, *shard))[1:] for shard in shards]
    averaged = [(first + second) / 2 for first, second in zip(*alone, strict=True)]
    assert_same(torch.utils._pytree.tree_leaves(found[0])[1:], averaged)


def test_ddp_with_uneven_shards_and_masks_gives_the_single_process_result(tmp_path):
    in_two_processes(_check_one_process, tmp_path)


def test_parts_divided_by_the_whole_batchs_weights_accumulate_to_its_gradient():
    clip, flows = rand(5, 3, 2, 16, 20), (6 * rand(5, 2, 8, 10) ** 4).requires_grad_()
    mask, criterion = rand(5, 1, 16, 20) < rand(5, 1, 1, 1), fr.UnsupervisedLoss()

    def terms(rows):
        return criterion(clip[rows], [flows[rows]], mask=mask[rows]).terms

    parts = [slice(0, 2), slice(2, 5)]
    with torch.no_grad():
        seen = [terms(part) for part in parts]
    for part in parts:
        weights = {name: sum(one[name].weight.sum(0, True) for one in seen) for name in seen[0]}
        sum(fr.WeightedSum(s.total, weights[n]) for n, s in terms(part).items()).mean().backward()
    (expected,) = torch.autograd.grad(criterion(clip, [flows], mask=mask).mean(), flows)
    assert_same(flows.grad, expected)
