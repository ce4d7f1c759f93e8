"""Where there is no right map, there is an error that says why."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from flowrecon.alignment import coordinate_map
from flowrecon.ops.cost_volume import correlation
from flowrecon.ops.warp import resample2d
from tests.alignment.helpers import Net, follow


def written_through_a_view(x):
    canvas = torch.zeros_like(x)
    canvas[..., 1:].add_(x[..., :-1])
    return x + canvas


def assigned_out_of_place(x):
    y = x.clone()
    y[..., 1:] = x[..., :-1]
    return y


def masked_out_of_place(x):
    mask = torch.zeros_like(x)
    mask[x.flip(3) > 0.5] = 1
    return x * mask


def filled_by_numpy(x):
    canvas = torch.zeros_like(x)
    canvas.numpy()[:] = x.numpy()[..., ::-1]
    return x + canvas


def flipped_in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return x + pool.submit(torch.flip, x, [3]).result()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + x.roll(1, 3), "Tensor.roll"),
        (lambda x: torch.rot90(x, 1, (2, 3)).relu(), "torch.rot90"),
        (lambda x: F.grid_sample(x, torch.zeros(2, 8, 8, 2), align_corners=True), "grid_sample"),
        (lambda x: x[..., [1, 0]], "__getitem__"),
        (lambda x: x + torch.stack(x.unbind(3)[::-1], 3), "unbind"),
        (lambda x: F.linear(x, torch.eye(8)), "linear"),
        (lambda x: x @ x, "matmul"),
        (lambda x: x.cumsum(2), "cumsum"),
        (lambda x: x.repeat(1, 1, 2, 1), "repeat"),
        (lambda x: x.view(2, 4, 16, 4), "view"),
        (lambda x: x.clone().transpose_(2, 3), "transpose_"),
        (lambda x: F.conv2d(x.transpose(1, 2), torch.ones(1, 8, 1, 1)), "for channels"),
        (lambda x: F.pad(x.flatten(2), (1, -1)).view_as(x), "flattened"),
        (lambda x: F.interpolate(x, scale_factor=1.1), "pass size"),
        (lambda x: x + x.mT, "different dimensions"),
        (lambda x: x.mT, "transposed"),
        (lambda x: x.flatten(2), "flattened"),
        (lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1).relu(), "adaptive_avg_pool2d"),
        (lambda x: torch.ones_like(x), "does not depend"),
        (lambda x: torch.cat([x, x], 3), "out of alignment"),
        (lambda x: torch.stack([x, x.flip(3)]), "out of alignment"),
        (lambda x: x[..., :4] + x[..., ::2], "out of alignment"),
        (lambda x: x + torch.from_numpy(x.numpy()[..., ::-1].copy()), "NumPy"),
        (lambda x: x + torch.tensor(x.flip(3).tolist()), "NumPy"),
        (masked_out_of_place, "out of alignment"),
        (lambda x: x + x.new_empty(x.shape), "new_empty"),
        (lambda x: torch.where(x > 0)[0], "where"),
        (lambda x: x + resample2d(x, x[:, :2]), "flowrecon.resample"),
        (lambda x: correlation(x, x), "flowrecon.correlation"),
        (filled_by_numpy, "Tensor.numpy"),
        (flipped_in_a_thread, "another thread"),
        (written_through_a_view, "add_"),
        (assigned_out_of_place, "__setitem__"),
    ],
)
def test_what_cannot_be_followed_is_named(function, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        follow(function, shape=(2, 4, 8, 8))


def test_an_operation_that_reaches_no_output_is_ignored():
    found = follow(lambda x: (x.roll(1, 2), x[..., 1:] + x[..., :-1], x[..., 2:])[2])
    assert found.offset == (0, -2)


def test_a_misaligned_merge_is_named_with_its_place_and_both_maps():
    block = Net(lambda x, conv: x[..., :-2, :-2] + conv(x), conv=nn.Conv2d(4, 4, 3))
    with pytest.raises(ValueError) as caught:
        follow(lambda x, block: {"good": x, "bad": [block(x).relu()]}, block=block)
    for part in ("output['bad'][0]", "Tensor.add", "'block'", "test_refusals.py:"):
        assert part in str(caught.value)
    assert re.search(r"offset=\(0.0, 0.0\).* and .*offset=\(-1.0, -1.0\)", str(caught.value))


# It outlives the test, since torch 2.6 cannot compile once a used operator has been removed.
LIBRARY = torch.library.Library("alignment_test", "FRAGMENT")


def test_a_registered_operator_is_named_even_if_torch_has_a_namesake():
    LIBRARY.define("relu(Tensor x) -> Tensor")
    LIBRARY.impl("relu", lambda x: x.flip(3), "CPU")
    with pytest.raises(ValueError, match=r"torch\.ops\.alignment_test\.relu"):
        follow(lambda x: x + torch.ops.alignment_test.relu(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch cannot trace")
def test_a_torchscript_branch_is_not_taken_for_a_constant():
    scripted = torch.jit.trace(nn.ZeroPad2d((1, -1, 0, 0)), torch.rand(1, 1, 4, 4))
    with pytest.raises(ValueError, match="TorchScript"):
        follow(lambda x, scripted: x + scripted(x), scripted=scripted)


@pytest.mark.parametrize(
    ("module", "example", "options", "error", "message"),
    [
        (torch.relu, torch.ones(2, 2), {}, TypeError, "module must be"),
        (nn.ReLU(), [[1.0]], {}, TypeError, "example must be"),
        (nn.ReLU(), torch.ones(2), {}, ValueError, "example must have shape"),
        (nn.ReLU(), (torch.ones(2, 2), torch.ones(2, 3)), {}, ValueError, "one height and width"),
        (nn.ReLU(), torch.ones(2, 2), {"tolerance": -1}, ValueError, "tolerance"),
        (nn.LazyConv2d(1, 1), torch.ones(1, 1, 2, 2), {}, ValueError, "lazy"),
        (Net(lambda x: {x}), torch.ones(2, 2), {}, TypeError, "output must be"),
    ],
)
def test_a_wrong_call_is_explained(module, example, options, error, message):
    with pytest.raises(error, match=message):
        coordinate_map(module, example, **options)
