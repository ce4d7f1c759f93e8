"""One module that calls every op, loss and module, for PyTorch's tools to be tried on."""

import torch
from torch import nn

import flowrecon as fr
from tests.helpers import rand, smooth_at


class Everything(nn.Module):
    """Returns a tensor for each name in ``PARTS``, or in ``names``.

    The windows are small, because the time to trace a twin grows with their area.
    """

    def __init__(self, names=None):
        super().__init__()
        self.names = tuple(names or PARTS)
        self.warp = fr.Resample2d(bilinear=False)
        self.norm, self.flownet2 = fr.compat.ChannelNorm(), fr.compat.Correlation(2, 3, 1, 2, 2)
        self.reconstructor = fr.Reconstructor(units="pwcnet")
        self.sampler = fr.SpatialCorrelationSampler(kernel_size=2, patch_size=(1, 2), stride=2)
        self.photometric = fr.PhotometricLoss(penalty=fr.Robust())
        self.learnt = fr.PhotometricLoss(
            penalty=fr.Charbonnier(0.1, nn.Parameter(torch.tensor(0.4)))
        )
        self.ssim = fr.SSIMLoss(window=5)
        self.census = fr.CensusLoss(window=3)
        self.smoothness = fr.SmoothnessLoss(order=2, edge=3.0)
        self.consistency = fr.ConsistencyLoss()
        self.objective = fr.UnsupervisedLoss.from_recipe(
            "default", terms={"census": {"window": 3}, "smooth": {"edge": 3.0}}, directions=(1, 0)
        )

    def forward(self, x, y, flow, back):
        return {name: PARTS[name](self, x, y, flow, back) for name in self.names}


def _coarse(flow):
    return flow[:, :, 1:, 2:]


def _reconstruct(m, x, y, flow, back):
    targets, reconstructions, _ = m.reconstructor(torch.cat((x, y), 1), [_coarse(flow)])
    return reconstructions[0] - targets[0]


def _objective(m, x, y, flow, back):
    # Masks are constants, so the flows that decide one must not move under finite differences.
    clip, steady = torch.stack((x, y), 2), torch.full_like(back, 0.25)
    return m.objective(clip, [flow], [steady]).mean()


def _upsample(m, x, y, flow, back):
    return fr.upsample_flow(flow, torch.cat([k * image for k in range(6) for image in (x, -y)], 1))


def _lookup(m, x, y, flow, back):
    pyramid = fr.CorrelationPyramid(x, y, levels=2, radius=1)
    return pyramid(flow) - pyramid(back)


def _visible(m, x, y, flow, back):
    return fr.visibility(flow, back) * fr.visibility(flow, back, method="consistency")


PARTS = {
    "resample2d": lambda m, x, y, flow, back: fr.resample2d(x, flow),
    "offset": lambda m, x, y, flow, back: fr.resample2d(
        x, _coarse(flow), padding="zeros", offset=back[:, :, 0, 0]
    ),
    "sample": lambda m, x, y, flow, back: fr.sample(
        x, 3 * _coarse(flow), mode="bicubic", padding="reflection"
    ),
    "compose_flows": lambda m, x, y, flow, back: fr.compose_flows(
        flow, back + fr.disparity_to_flow(y[:, :1])
    ),
    "resize_sparse_flow": lambda m, x, y, flow, back: fr.resize_sparse_flow(
        _coarse(flow), fr.in_frame(_coarse(back)), x.shape[2:]
    )[0],
    "softsplat": lambda m, x, y, flow, back: fr.compat.softsplat(x, flow, y[:, :1], "soft-zeroeps"),
    "ChannelNorm": lambda m, x, y, flow, back: m.norm(x),
    "Correlation": lambda m, x, y, flow, back: m.flownet2(x, y),
    "Resample2d": lambda m, x, y, flow, back: m.warp(x, flow),
    "splat": lambda m, x, y, flow, back: fr.splat(x, flow, mode="softmax", weight=y[:, :1]),
    "correlation": lambda m, x, y, flow, back: fr.correlation(x, y, radius=1, normalize="cosine"),
    "CorrelationPyramid": _lookup,
    "sampler": lambda m, x, y, flow, back: m.sampler(x, y),
    "resize_flow": lambda m, x, y, flow, back: fr.resize_flow(_coarse(flow), x.shape[2:]),
    "upsample_flow": _upsample,
    "upsampled map": lambda m, x, y, flow, back: fr.upsample_flow(
        x, torch.cat((x, y, -x), 1), rescale=False
    ),
    "visibility": _visible,
    "Reconstructor": _reconstruct,
    "photometric": lambda m, x, y, flow, back: m.photometric(x, y, fr.in_frame(flow)),
    "learnt penalty": lambda m, x, y, flow, back: m.learnt(x, y),
    "ssim": lambda m, x, y, flow, back: m.ssim(x, y, fr.in_frame(flow)),
    "ncc": lambda m, x, y, flow, back: fr.ncc_loss(x, y, fr.in_frame(flow), window=5),
    "ms_ssim": lambda m, x, y, flow, back: fr.ms_ssim(x, y, window=3, weights=(0.4, 0.6)),
    "census": lambda m, x, y, flow, back: m.census(x / 16, y / 16),
    "smoothness": lambda m, x, y, flow, back: m.smoothness(flow, torch.ones_like(x).cumsum(3) / 8),
    "edges": lambda m, x, y, flow, back: m.smoothness(flow, x),
    "consistency": lambda m, x, y, flow, back: m.consistency(flow, back),
    "distillation": lambda m, x, y, flow, back: fr.distillation_loss(flow, torch.ones_like(back)),
    "minimum": lambda m, x, y, flow, back: fr.minimum_loss([x, y]),
    "UnsupervisedLoss": _objective,
}


class EveryKernel(nn.Module):
    """Each kernel once, with as little as can be around it."""

    def forward(self, x, y, flow, back):
        return {
            "splat of the warp": fr.splat(fr.resample2d(x, flow), back),
            "sample": fr.sample(y, flow, mode="bicubic", padding="reflection"),
            "resize": fr.resize_flow(flow, (flow.shape[2] + 1, 6)),
            "correlation": fr.correlation(x, y, radius=1),
            "upsample": fr.upsample_flow(flow, torch.cat((x, y, -x), 1)),
            "lookup": fr.CorrelationPyramid(x, y, levels=2, radius=1)(flow),
            "photometric": fr.photometric_loss(x, y, reduction="none"),
            "ssim": fr.ssim_loss(x, y, reduction="batch").total,
            "ncc": fr.ncc_loss(x, y, reduction="batch").total,
            "census": fr.census_distance(x, y),
            "smoothness": fr.smoothness_loss(flow, reduction="none"),
        }


def inputs(device="cpu", dtype=torch.float64, batch=2, size=(7, 10)):
    """Two similar images, and a flow in each direction."""
    x = rand(batch, 3, *size)
    images = x, 0.7 * x + 0.3 * rand(batch, 3, *size)
    flows = (smooth_at(batch, 2, *size, reach=1) for _ in range(2))
    return tuple(tensor.to(device, dtype) for tensor in (*images, *flows))


def total(results):
    """One number in which each element of each result has a weight of its own."""
    parts = [result.flatten() for result in results.values()]
    values = torch.cat([part.to(torch.promote_types(part.dtype, torch.float32)) for part in parts])
    return (values * (2 + torch.arange(len(values), device=values.device).sin())).sum()


def outcome(module, args):
    """The results, and the gradients of the inputs and of the parameters."""
    leaves = [arg.detach().requires_grad_() for arg in args]
    results = module(*leaves)
    wanted = [*leaves, *module.parameters()]
    return results, torch.autograd.grad(total(results), wanted, materialize_grads=True)


def assert_same(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
