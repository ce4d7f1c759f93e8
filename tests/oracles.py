"""The definitions of the ops as loops over pixels, sharing no code with the package."""

import itertools
import math

import numpy as np
import torch


def _array(tensor):
    return tensor.detach().cpu().double().numpy()


def _indices(*sizes):
    return itertools.product(*map(range, sizes))


def _corners(x, y):
    """The four pixels around a position, each with its bilinear weight."""
    for row, column in itertools.product((0, 1), repeat=2):
        row, column = math.floor(y) + row, math.floor(x) + column
        yield row, column, (1 - abs(y - row)) * (1 - abs(x - column))


def _keys(d, a=-0.75):
    d = abs(d)
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4)


def _sixteen(x, y):
    for row, column in itertools.product((-1, 0, 1, 2), repeat=2):
        row, column = math.floor(y) + row, math.floor(x) + column
        yield row, column, _keys(y - row) * _keys(x - column)


def _inside(i, size, padding):
    while padding == "reflection" and size > 1 and not 0 <= i < size:
        i = -i if i < 0 else 2 * (size - 1) - i
    return min(max(i, 0), size - 1)


def resample(image, flow, mode="bilinear", padding="border", offset=None):
    image, flow = _array(image), _array(flow)
    height, width = image.shape[2:]
    offset = np.zeros((len(flow), 2)) if offset is None else _array(offset)
    out = np.zeros((*image.shape[:2], *flow.shape[2:]))
    for n, i, j in _indices(len(flow), *flow.shape[2:]):
        x, y = np.array([j, i]) + flow[n, :, i, j] + offset[n]
        if mode == "nearest":
            x, y = math.floor(x + 0.5), math.floor(y + 0.5)
        for row, column, weight in (_sixteen if mode == "bicubic" else _corners)(x, y):
            inside = _inside(row, height, padding), _inside(column, width, padding)
            if padding != "zeros" or inside == (row, column):
                out[n, :, i, j] += weight * image[n, :, inside[0], inside[1]]
    return torch.from_numpy(out)


def splat(image, flow):
    image, flow = _array(image), _array(flow)
    height, width = image.shape[2:]
    out = np.zeros_like(image)
    for n, i, j in _indices(len(flow), height, width):
        for row, column, weight in _corners(j + flow[n, 0, i, j], i + flow[n, 1, i, j]):
            if 0 <= row < height and 0 <= column < width:
                out[n, :, row, column] += weight * image[n, :, i, j]
    return torch.from_numpy(out)


def correlation(a, b, radius, dilation):
    a, b = _array(a), _array(b)
    batch, _, height, width = a.shape
    side = 2 * radius + 1
    out = np.zeros((batch, side * side, height, width))
    for dy, dx, i, j in _indices(side, side, height, width):
        row, column = i + (dy - radius) * dilation, j + (dx - radius) * dilation
        if 0 <= row < height and 0 <= column < width:
            out[:, dy * side + dx, i, j] = (a[:, :, i, j] * b[:, :, row, column]).sum(1)
    return torch.from_numpy(out)


def ssim(x, y, window=11, sigma=1.5, padding="reflect", data_range=1.0, luminance=True):
    """The formula of Wang et al., not the difference form."""
    radius = window // 2
    line = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or math.inf)) ** 2)
    weights = np.outer(line, line) / line.sum() ** 2
    x, y = _array(x), _array(y)
    if padding != "valid":
        margins = ((0, 0), (0, 0), (radius, radius), (radius, radius))
        mode = "reflect" if padding == "reflect" else "constant"
        x, y = np.pad(x, margins, mode), np.pad(y, margins, mode)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    out = np.zeros((*x.shape[:2], x.shape[2] - 2 * radius, x.shape[3] - 2 * radius))
    for i, j in _indices(*out.shape[2:]):
        a, b = (image[:, :, i : i + window, j : j + window] for image in (x, y))
        ma, mb, aa, bb, ab = ((weights * z).sum((2, 3)) for z in (a, b, a * a, b * b, a * b))
        out[:, :, i, j] = (2 * (ab - ma * mb) + c2) / (aa - ma**2 + bb - mb**2 + c2)
        if luminance:
            out[:, :, i, j] *= (2 * ma * mb + c1) / (ma**2 + mb**2 + c1)
    return torch.from_numpy(out)


def ncc(x, y, window=9, padding="reflect", data_range=1.0, eps=1e-5):
    """One window at a time, from the deviations from its own mean. It is differentiable."""
    radius, x, y = window // 2, x.cpu().double(), y.cpu().double()
    if padding == "zeros":
        x, y = (torch.nn.functional.pad(image, (radius,) * 4) for image in (x, y))
    if padding == "reflect":
        rows, columns = (np.pad(np.arange(side), radius, "reflect") for side in x.shape[2:])
        x, y = (image[:, :, rows][:, :, :, columns] for image in (x, y))
    a, b = (image.unfold(2, window, 1).unfold(3, window, 1).flatten(4) for image in (x, y))
    a, b, least = a - a.mean(4, True), b - b.mean(4, True), eps * data_range**2
    return 1 - (a * b).mean(4) ** 2 / (((a * a).mean(4) + least) * ((b * b).mean(4) + least))


def census(x, y, window):
    radius, channels = window // 2, x.shape[1]
    mix = [0.2989, 0.5870, 0.1140] if channels == 3 else [1 / channels] * channels
    greys = 255 * np.einsum("c,knchw->knhw", mix, np.stack((_array(x), _array(y))))
    padded = np.pad(greys, ((0, 0), (0, 0), (radius, radius), (radius, radius)))
    out = np.zeros((len(x), 1, *x.shape[2:]))
    for i, j in _indices(*x.shape[2:]):
        steps = padded[:, :, i : i + window, j : j + window] - greys[:, :, i, j, None, None]
        first, second = steps / np.sqrt(0.81 + steps**2)
        gap = (first - second) ** 2
        out[:, 0, i, j] = (gap / (0.1 + gap)).sum((1, 2))
    return torch.from_numpy(out)


def smoothness(flow, image, order, edge, penalty):
    """UFlow's: half the sum of the two directions' means. ``penalty`` takes a numpy array."""
    flow = _array(flow)
    image = np.zeros_like(flow) if image is None else _array(image)
    stencil = {1: (-1, 1), 2: (1, -2, 1)}[order]
    total = 0.0
    for dy, dx in ((0, 1), (1, 0)):
        terms = []
        for n, i, j in _indices(len(flow), flow.shape[2] - order * dy, flow.shape[3] - order * dx):
            change = sum(c * flow[n, :, i + k * dy, j + k * dx] for k, c in enumerate(stencil))
            step = image[n, :, i + order * dy, j + order * dx] - image[n, :, i, j]
            terms.append(math.exp(-edge * np.abs(step).mean()) * penalty(change).mean())
        total += np.mean(terms) / 2 if terms else 0
    return torch.tensor(total, dtype=torch.float64)


def lookup(a, b, flow, levels, radius):
    """RAFT's own route: the products of all pairs, pooled and then sampled."""
    a, b, flow = _array(a), _array(b), _array(flow)
    batch, channels, height, width = a.shape
    side = 2 * radius + 1
    volume = np.einsum("ncij,ncyx->nijyx", a, b) / math.sqrt(channels)
    out = np.zeros((batch, levels, side, side, height, width))
    for level in range(levels):
        rows, columns = volume.shape[3:]
        for n, i, j, dx, dy in _indices(batch, height, width, side, side):
            x, y = (np.array([j, i]) + flow[n, :, i, j]) / 2**level + (dx - radius, dy - radius)
            for row, column, weight in _corners(x, y):
                if 0 <= row < rows and 0 <= column < columns:
                    out[n, level, dx, dy, i, j] += weight * volume[n, i, j, row, column]
        blocks = volume[..., : rows // 2 * 2, : columns // 2 * 2]
        volume = blocks.reshape(batch, height, width, rows // 2, 2, columns // 2, 2).mean((4, 6))
    return torch.from_numpy(out).flatten(1, 3)


def upsample_flow(flow, logits):
    """One fine pixel and one neighbour at a time."""
    (batch, channels, height, width), factor = flow.shape, round((logits.shape[1] / 9) ** 0.5)
    flow, logits = flow.cpu().double(), logits.cpu().double()
    out = torch.zeros(batch, channels, factor * height, factor * width, dtype=torch.float64)
    for row in range(factor * height):
        for column in range(factor * width):
            (y, i), (x, j) = divmod(row, factor), divmod(column, factor)
            weights = logits[:, i * factor + j :: factor**2, y, x].softmax(1)
            for k in range(9):
                v, u = y + k // 3 - 1, x + k % 3 - 1
                if 0 <= v < height and 0 <= u < width:
                    out[:, :, row, column] += factor * weights[:, k, None] * flow[:, :, v, u]
    return out
