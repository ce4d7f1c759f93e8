"""Nothing that we call meets a gap or a silent fault of torch, in releases from 2.6 on.

These are the faults that flowrecon avoids. This file checks those of pooling, of convolution and
of missing kernels.

- On CUDA, the gradient of a padded channels-last ``avg_pool2d`` is shifted (pytorch#188344). We
  pad first.
- With TF32, matrix products keep 10 bits. ``fit_flow`` uses them only to propose matches.
- On a CPU with AVX-512, the weights of a dilated channels-last convolution in bfloat16 can get a
  gradient of garbage, if its channels are no multiple of 16. We make both its tensors contiguous.
- On MPS, the gradient of channels-last pooling is wrong (pytorch#175190), and expanded convolution
  weights are misread (pytorch#192212). We make both contiguous.
- On MPS, ``grid_sample`` misreads channels-last (pytorch#174339), and older releases lack its
  border padding or its backward. The warp's twin runs there.
- On MPS, adaptive pooling needs sizes that divide, and antialiased resizing has no backward. On a
  CPU, antialiased resizing to a width of 1 is wrong. We shrink frames with our own op.
- Inductor's gradient of ``avg_pool2d(ceil_mode=True)`` is wrong at odd sides (pytorch#198119).
  ``ms_ssim`` pads instead.
"""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import flowrecon as fr
from flowrecon.models.registry import NETWORKS
from tests.tools.everything import Everything, inputs, outcome

# In some release that we accept, MPS lacks these or their backward, or refuses our arguments.
MPS_LACKS = ("adaptive_avg_pool", "grid_sampler", "upsample_bilinear2d_aa")


class Record(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func.overloadpacket.__name__, args))
        return func(*args, **(kwargs or {}))


def calls_of_every_job():
    clip = torch.rand(2, 3, 2, 37, 51).contiguous(memory_format=torch.channels_last_3d)
    args = [t.contiguous(memory_format=torch.channels_last) for t in inputs(dtype=torch.float32)]
    weighted = {"ssim": fr.objective.WeightedSSIM()}
    criteria = [fr.UnsupervisedLoss.from_recipe(name) for name in ("default", "unflow-kitti")]
    criteria.append(fr.UnsupervisedLoss(weighted, shrink="antialias"))
    networks = [fr.models.PWCNet(size, bidirectional=True) for size in ("small", "paper")]
    with Record() as record:
        outcome(Everything(), args)
        for criterion, network in zip(criteria, [*networks, networks[0]], strict=True):
            criterion(clip.requires_grad_(), *network(clip)).mean().backward()
        fr.fit_flow(*clip.detach()[0].unbind(1), steps=1)
    return record.calls


def pooled(calls):
    """The input and the padding of each pooling that has a gradient."""
    return [(args[1], args[4]) for name, args in calls if name == "avg_pool2d_backward"]


@pytest.mark.parametrize("backend", ["native", "kornia"])
def test_no_pooling_that_has_a_gradient_pads(backend):
    """pytorch#188344. The layout does not help, because a compiler chooses its own."""
    with fr.use_backend(backend):
        paddings = [padding for _, padding in pooled(calls_of_every_job())]
    assert paddings and not any(map(any, paddings))


@pytest.mark.parametrize("is_cast", [False, True])
@pytest.mark.parametrize("name", ["lknet", "pwcnet-small", "pwcnet"])
def test_no_dilated_convolution_in_bfloat16_has_odd_channels_last(name, is_cast):
    dtype = torch.bfloat16 if is_cast else torch.float32
    network = NETWORKS[name].kind(**NETWORKS[name].arguments)
    network.to(dtype, memory_format=torch.channels_last)
    with Record() as record, torch.autocast("cpu", torch.bfloat16, enabled=not is_cast):
        network(torch.rand(1, 3, 2, 64, 64, dtype=dtype))
    calls = [args for op, args in record.calls if op == "convolution" and max(args[5]) > 1]
    dilated = [tensor for args in calls for tensor in args[:2]]
    assert dilated and all(x.is_contiguous() or x.shape[1] % 16 == 0 for x in dilated)


def test_what_would_run_on_mps():
    with fr.use_backend("kornia"), mock.patch.object(torch.Tensor, "is_mps", True):
        calls = calls_of_every_job()
    assert not {name for name, _ in calls if any(part in name for part in MPS_LACKS)}
    tensors = [arg for _, args in calls for arg in args if torch.is_tensor(arg)]
    assert torch.float64 not in {tensor.dtype for tensor in tensors}
    assert all(image.is_contiguous() for image, _ in pooled(calls))  # pytorch#175190
    weights = [args[1] for name, args in calls if name == "convolution"]
    assert all(weight.is_contiguous() for weight in weights)  # pytorch#192212
