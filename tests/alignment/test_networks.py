"""Whole backbones, their outputs' structure, and what a run leaves behind."""

import copy
import dataclasses
import random
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from flowrecon.alignment import CoordinateMap, coordinate_map, crop_aligned
from tests.alignment.helpers import Net, assert_ramps_agree, averaging, follow

SAME = CoordinateMap((1, 1), (0, 0))


class SideOutputVGG(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.stages = nn.ModuleList()
        for stage, depth in enumerate([2, 2, 3, 3, 3]):
            layers = [pool(2, ceil_mode=True)] if stage else []
            for _ in range(depth):
                layers += [nn.Conv2d(1, 1, 3, padding=1 if layers else 35), nn.ReLU(inplace=True)]
            self.stages.append(nn.Sequential(*layers))
        ups = [nn.ConvTranspose2d(1, 1, 2 * stride, stride) for stride in (2, 4, 8, 16)]
        self.ups = nn.ModuleList([nn.Identity(), *ups])

    def forward(self, x):
        return [up(x := stage(x)) for stage, up in zip(self.stages, self.ups, strict=True)]


@pytest.mark.parametrize("size", [(32, 48), (37, 51)])
def test_vgg16_side_outputs_have_the_known_margins(size):
    maps = coordinate_map(SideOutputVGG(nn.MaxPool2d), torch.rand(1, 1, *size))
    assert maps == [((1, 1), (margin, margin)) for margin in (34, 35, 36, 38, 42)]


def test_cropped_vgg16_outputs_are_centred_on_a_blob_in_the_input():
    net = averaging(SideOutputVGG(nn.AvgPool2d))
    image = torch.zeros(1, 1, 256, 272, dtype=torch.float64)
    image[..., 112:128, 135:151] = 1  # as wide as the largest stride, so every phase counts once
    for output, found in zip(net(image), coordinate_map(net, image), strict=True):
        mass = crop_aligned(output, found, (256, 272))[0, 0].detach()
        centre = [(m * torch.arange(len(m))).sum() / m.sum() for m in (mass.sum(1), mass.sum(0))]
        assert centre == pytest.approx([119.5, 142.5])


def test_a_unet_with_cropped_skips_moves_a_ramp_as_its_map_says():
    def unet(x, down, bottom, head):
        skip = down(x)
        up = F.interpolate(bottom(F.avg_pool2d(skip, 2)), scale_factor=2, mode="bilinear")
        return head(torch.cat([skip[..., 2:-2, 2:-2], up], dim=1))

    down, bottom, head = nn.Conv2d(4, 2, 5), nn.Conv2d(2, 2, 3), nn.Conv2d(4, 1, 3)
    assert_ramps_agree(averaging(Net(unet, down=down, bottom=bottom, head=head)))


def test_a_convnext_block_keeps_the_map_of_its_stem():
    def block(x, stem, mix, mlp, gamma):
        x = stem(x)
        return x + (gamma * mlp(mix(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)

    found = follow(
        block,
        stem=nn.Conv2d(4, 6, 4, 4),
        mix=nn.Conv2d(6, 6, 7, padding=3, groups=6),
        mlp=nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 6)),
        gamma=nn.Parameter(torch.ones(6)),
    )
    assert found == ((0.25, 0.25), (-1.5 / 4, -1.5 / 4))  # output 0 covers inputs 0 to 3


@pytest.mark.parametrize(
    "gate",
    [
        lambda x: F.adaptive_avg_pool2d(x, 1),
        lambda x: F.avg_pool2d(x, x.shape[2:]),
        lambda x: F.linear(F.avg_pool2d(x, x.shape[2:]).view(2, 4), torch.eye(4))[..., None, None],
        lambda x: x.mean((2, 3)).view(2, 4, 1, 1).expand_as(x),
        lambda x: x.flatten(2).amax(-1).unsqueeze(-1).unsqueeze(-1),
        lambda x: F.interpolate(F.adaptive_max_pool2d(x, 1), x.shape[2:], mode="bilinear"),
        lambda x: x.mean(2, keepdim=True) + x.mean(3, keepdim=True),
        lambda x: torch.fft.fft2(x).abs().mean(),
    ],
)
def test_a_global_gate_moves_nothing(gate):
    assert follow(lambda x: gate(x[..., 3:]).sigmoid() * x[..., 3:]) == ((1, 1), (0, -3))


@pytest.mark.parametrize("order", [1, -1])
def test_a_feature_pyramid_needs_half_a_pixel_and_takes_the_lateral_map(order):
    def pyramid(x, down):
        fine = down(x)
        return sum([fine, F.interpolate(down(fine), scale_factor=2)][::order])

    down = nn.Conv2d(4, 4, 3, 2, 1)
    with pytest.raises(ValueError, match=r"out of alignment.*tolerance=0\.5"):
        follow(pyramid, down=down, tolerance=0.49)
    assert follow(pyramid, down=down, tolerance=0.5) == ((0.5, 0.5), (0, 0))


def test_maps_come_in_the_structure_of_the_output():
    class Pair(NamedTuple):
        first: object
        second: object

    @dataclasses.dataclass(frozen=True)
    class Box:
        content: object

    found = follow(lambda x: {"a": [x, (Box(x), None)], "b": Pair(x[..., 1:], 3)})
    assert found == {"a": [SAME, (Box(SAME), None)], "b": (((1, 1), (0, -1)), 3)}
    assert isinstance(found["b"].first, CoordinateMap)


def test_several_inputs_and_clips_share_one_frame():
    net = Net(lambda image, clip: (image + clip[:, :, 1])[..., ::2])
    found = coordinate_map(net, (torch.rand(1, 3, 8, 8), torch.rand(1, 3, 2, 8, 8)))
    assert found == ((1, 0.5), (0, 0))


def test_meta_tensors_and_inference_mode_are_followed():
    net = nn.Sequential(nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4), nn.ReLU(True))
    with torch.inference_mode():
        assert coordinate_map(net, torch.rand(1, 3, 8, 8)).offset == (-2, -2)
    net(torch.rand(1, 3, 8, 8)).sum().backward()
    assert coordinate_map(net.to("meta"), torch.empty(1, 3, 8, 8, device="meta")).offset == (-2, -2)


def test_a_compiled_module_is_followed():
    net = torch.compile(Net(lambda x: F.avg_pool2d(x, 3, 1)), backend="eager")
    assert coordinate_map(net, torch.rand(1, 3, 8, 8)).offset == (-1, -1)


class Restless(nn.Module):
    def __init__(self, fail):
        super().__init__()
        self.body = nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(), nn.BatchNorm2d(4).eval())
        self.gain = nn.Parameter(torch.ones(()))
        self.register_buffer("calls", torch.zeros(()))
        self.log, self.seen, self.fail = [], set(), fail

    def forward(self, x):
        self.calls = self.calls + 1
        self.gain.data.mul_(2)
        self.log.append(random.random())
        self.seen.add(np.random.rand())
        x = self.body(x.mul_(2))
        self.eval()
        return x.view(7, -1) if self.fail else x


@pytest.mark.parametrize("fail", [False, True])
def test_a_run_leaves_module_example_and_generators_unchanged(fail):
    net, example = Restless(fail), torch.rand(2, 4, 8, 8)
    before = copy.deepcopy((net.state_dict(), example, torch.get_rng_state()))
    flags, python_state = [part.training for part in net.modules()], random.getstate()
    numpy_state = np.random.get_state()
    if fail:
        with pytest.raises(RuntimeError, match="invalid"):
            coordinate_map(net, example)
    else:
        coordinate_map(net, example)
    after = net.state_dict(), example, torch.get_rng_state()
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert [part.training for part in net.modules()] == flags
    assert (net.log, random.getstate()) == ([], python_state)
    assert net.seen == set()
    np.testing.assert_equal(np.random.get_state(), numpy_state)


def test_a_run_between_forward_and_backward_changes_no_gradient():
    net = nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2))
    twin, image = copy.deepcopy(net), torch.rand(2, 2, 8, 8)
    loss = net(image).pow(3).sum()
    coordinate_map(net, image)
    loss.backward()
    twin(image).pow(3).sum().backward()
    assert torch.equal(net[0].weight.grad, twin[0].weight.grad)


def test_features_collected_by_hooks_are_followed():
    body, taps = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3)), []
    for layer in body:
        layer.register_forward_hook(lambda layer, args, output: taps.append(output))
    found = follow(lambda x, body, taps: (body(x), taps)[1], body=body, taps=taps)
    assert [one.offset for one in found] == [(-1, -1), (-2, -2)]
