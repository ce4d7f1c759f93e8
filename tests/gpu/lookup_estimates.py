"""Prints the lookup's estimates in docs/dev/gpu-kernels.md. It needs nvcc, but no GPU.

    python -m tests.gpu.lookup_estimates [INTERPRETER]

The stored volume's times are arithmetic. flowrecon's need the folder of the interpreter of machine
code that docs/dev/gpu-kernels.md describes, and take a few minutes.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch

import flowrecon as fr
from benchmarks import inputs
from flowrecon._kernels.feature_table import count_rows, level_sizes
from flowrecon._native.library import Library

CHANNELS, LEVELS, RADIUS, LOOKUPS = 256, 4, 4, 12
COSTS, SIDE = (2 * RADIUS + 1) ** 2, 2 * RADIUS + 2
SINTEL, FULL_HD = (55, 128), (135, 240)


@dataclass
class Gpu:
    """Rates for one millisecond."""

    name: str
    clocks: float  # of all multiprocessors together, each with 128 multiply-adds in float32
    bytes: float
    tf32_operations: float


GPUS = Gpu("H100", 132 * 1755e3, 3.0e9, 494e9), Gpu("RTX 4090", 128 * 2520e3, 0.91e9, 83e9)


def stored_volume(gpu, size, tf32):
    """Milliseconds of the benchmark's ``StoredVolume``: forward, and with backward."""
    pixels = size[0] * size[1]
    levels = [4 * pixels * h * w for h, w in level_sizes(*size, LEVELS)]
    rate = gpu.tf32_operations if tf32 else 2 * 128 * gpu.clocks
    product = max(2 * CHANNELS * pixels**2 / rate, levels[0] / gpu.bytes)
    pooling = sum(levels[:-1]) + sum(levels[1:])
    costs = 4 * pixels * LEVELS * COSTS
    grids = 2 * costs
    # A window's row starts anywhere in a sector of 32 bytes, so it drags in 28 more on average.
    windows = pixels * LEVELS * SIDE * (4 * SIDE + 28)
    # The grids are written and read. The costs are written, and then copied to join the levels.
    forward = product + (pooling + LOOKUPS * (2 * grids + windows + 3 * costs)) / gpu.bytes
    # Each lookup zeroes a volume, adds to its windows, and writes the grids' gradient. A sum of
    # two gradients moves three volumes.
    sampling = LOOKUPS * (sum(levels) + costs + 2 * grids + 2 * windows)
    sums = 3 * ((LOOKUPS - 1) * sum(levels) + sum(levels[:-1]))
    return forward, forward + 2 * product + (sampling + sums + pooling) / gpu.bytes


def places_of(flow):
    """The scratch that one gradient kernel leaves the next, which a sample of blocks would not."""
    height, width = flow.shape[2:]
    down, across = -(-height // 4), -(-width // 8)
    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
    ends, found = pixels + flow[0].floor().long(), []
    for level, (h, w) in enumerate(level_sizes(height, width, LEVELS)):
        corners = torch.full((2, 4 * down, 8 * across), -(2**30))
        corners[:, :height, :width] = (ends >> level) - RADIUS
        corners = corners.view(2, down, 4, across, 8).permute(1, 3, 2, 4, 0).reshape(-1, 32, 2)
        low, high = corners.clamp(min=0), torch.minimum(corners + SIDE, torch.tensor([w, h]))
        empty = (high <= low).any(2, keepdim=True)
        hull = low.masked_fill(empty, 2**29).amin(1), high.masked_fill(empty, 0).amax(1)
        found.append(torch.cat((*hull, corners.flatten(1)), 1))
    return torch.stack(found).int().view(torch.int64)[None]


def count_clocks(size, draw):
    """Of the table, one lookup, that lookup's gradient, and the table's gradient."""
    import build
    import cost
    import product
    import runtime

    cache = Path("build/gpu_model").resolve()
    cache.mkdir(parents=True, exist_ok=True)
    builder, names = build.Builder(cache), ("library", "lookup", "lookup_gradient", "feature_table")
    sources = [build.SOURCES / "cuda" / f"{name}.cu" for name in names]
    device = runtime.Device(builder._library("lookup", sources, builder.flags))
    device.blocks = 16
    torch.manual_seed(0)
    shape, launch = (1, CHANNELS, *size), Library.launch
    flow, a = draw(shape), torch.zeros(shape, requires_grad=True)

    def with_scratch(self, name, read, written, *rest):
        if name == "lookup" and written[3] is not None:
            written[2].zero_(), written[3].copy_(places_of(flow))
        launch(self, name, read, written, *rest)

    with (
        product.on_cuda_path(device),
        mock.patch.object(Library, "launch", with_scratch),
        device.running(sample=True) as launches,
    ):
        costs = fr.CorrelationPyramid(a, a, levels=LEVELS, radius=RADIUS)(flow)
        costs.backward(torch.zeros_like(costs))
    parts = launches[:-4], launches[-4:-3], launches[-3:-1], launches[-1:]
    for name, part in zip(("A lookup", "Its gradient"), parts[1:3], strict=True):
        row = cost.summarize(part, size[0] * size[1], 0)
        keys = "instructions_per_pixel", "atomics_per_pixel", "registers", "h100_occupancy"
        print(f"{name}:", ", ".join(f"{key} {row[key]:.3g}" for key in keys))
    return [cost.clocks(part) for part in parts]


def ours(gpu, size, clocks):
    """Milliseconds: forward, and with backward. No part beats one pass over its data."""
    pixels = size[0] * size[1]
    table, maps = 4 * CHANNELS * count_rows(*size, LEVELS), 8 * CHANNELS * pixels
    costs = 4 * pixels * LEVELS * COSTS
    moved = maps + table, table + costs, 3 * table + costs, maps + table
    times = [max(c / gpu.clocks, b / gpu.bytes) for c, b in zip(clocks, moved, strict=True)]
    forward = times[0] + LOOKUPS * times[1]
    return forward, forward + table / gpu.bytes + LOOKUPS * times[2] + times[3]


def crossing(gpu, tf32, backward, time):
    """The most pixels at which the stored volume leads, given our ``time`` at Sintel's size."""
    each = time / (SINTEL[0] * SINTEL[1])
    sizes = [(height, height * SINTEL[1] // SINTEL[0]) for height in range(8, 200)]
    return max(
        (h * w for h, w in sizes if stored_volume(gpu, (h, w), tf32)[backward] < each * h * w),
        default=0,
    )


def show(times, *labels):
    print(*labels, "{:.3g} ({:.3g}) ms".format(*times), sep=", ", flush=True)


def main():
    for gpu in GPUS:
        for size in (SINTEL, FULL_HD):
            for tf32 in (True, False):
                show(stored_volume(gpu, size, tf32), gpu.name, size, f"stored, {tf32=}")
    if len(sys.argv) < 2:
        return
    sys.path.insert(0, sys.argv[1])
    cases = (SINTEL, "smooth"), (SINTEL, "random"), (FULL_HD, "smooth")
    for size, kind in cases:
        clocks = count_clocks(size, getattr(inputs, f"{kind}_flow"))
        for gpu in GPUS:
            show(times := ours(gpu, size, clocks), gpu.name, size, f"flowrecon, {kind} flow")
            for tf32 in (True, False) if (size, kind) == cases[0] else ():
                pixels = [crossing(gpu, tf32, *pair) for pair in enumerate(times)]
                print("  The stored volume leads up to {} ({}) pixels,".format(*pixels), f"{tf32=}")


if __name__ == "__main__":
    main()
