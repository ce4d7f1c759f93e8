"""Tiny downloads. A frame's one grey level is its mark, and a truth holds its two frames' marks."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

import flowrecon as fr

SIZE = (4, 6)


def _made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


def frame(path, mark, size=SIZE, channels=3):
    Image.fromarray(np.full((*size, channels), mark, np.uint8).squeeze()).save(_made(path))


def flow(path, vector, size=SIZE, valid=None):
    vectors = torch.as_tensor(vector, dtype=torch.float32)
    if vectors.dim() == 1:
        vectors = vectors.view(2, 1, 1).expand(2, *size)
    fr.write_flow(_made(path), vectors, valid)


def mask(path, array):
    Image.fromarray(np.asarray(array)).save(_made(path))


def columns(*chosen, size=SIZE):
    """``(1, H, W)``, true in these columns."""
    return torch.isin(torch.arange(size[1]), torch.tensor(chosen)).expand(1, *size).clone()


def marks(clip):
    return tuple(round(255 * level) for level in clip[0, :, 0, 0].tolist())


def sintel(root):
    for scene, base, count in (("alley_1", 10, 3), ("cave_2", 20, 2)):
        for n in range(1, count + 1):
            name = f"{scene}/frame_{n:04}"
            for render in ("clean", "final", "albedo"):
                frame(root / f"training/{render}/{name}.png", base + n)
            if n < count:
                flow(root / f"training/flow/{name}.flo", (base + n, base + n + 1))
                mask(root / f"training/occlusions/{name}.png", columns(0, 1)[0].byte() * 255)
                mask(root / f"training/invalid/{name}.png", columns(5)[0].byte() * 255)
    for render in ("clean", "final"):
        for n in (1, 2):
            frame(root / f"test/{render}/wall/frame_{n:04}.png", 90 + n)
    return root


def kitti(root, year=2015, numbers=(10, 11)):
    cameras = ("image_2", "image_3") if year == 2015 else ("colored_0", "colored_1", "image_0")
    for scene, size in enumerate((SIZE, (5, 7))):
        base, name = 30 * scene, f"{scene:06}_10.png"
        for split in ("training", "testing"):
            for images in cameras:
                for n in numbers:
                    mark = base + n + 100 * (images != cameras[0])
                    frame(root / split / images / f"{scene:06}_{n:02}.png", mark, size)
        truth = (base + 10, base + 11)
        flow(root / "training/flow_occ" / name, truth, size, columns(0, 1, 2, size=size))
        flow(root / "training/flow_noc" / name, truth, size, columns(0, 1, size=size))
        if year == 2015:
            mask(root / "training/obj_map" / name, columns(0, size=size)[0].byte())
    return root


def chairs(root):
    for n in (1, 2, 3):
        for image in (1, 2):
            frame(root / f"data/{n:05}_img{image}.ppm", 10 * n + image)
        flow(root / f"data/{n:05}_flow.flo", (10 * n + 1, 10 * n + 2))
    return root


def things(root):
    for scene, base in (("TRAIN/A/0000", 0), ("TRAIN/B/0000", 20), ("TEST/A/0000", 40)):
        for side, offset in (("left", 0), ("right", 100)):
            for n in (6, 7, 8):
                mark, end = base + offset + n, f"{n:04}_{side[0].upper()}.pfm"
                frame(root / f"frames_cleanpass/{scene}/{side}/{n:04}.png", mark)
                top = root / "optical_flow" / scene
                flow(top / f"into_future/{side}/OpticalFlowIntoFuture_{end}", (mark, mark + 1))
                flow(top / f"into_past/{side}/OpticalFlowIntoPast_{end}", (mark, mark - 1))
    return root


def things_subset(root):
    for n in range(5):
        frame(root / f"train/image_clean/left/{n:07}.png", n)
        if n not in (2, 4):  # the ends of the two scenes
            flow(root / f"train/flow/left/into_future/{n:07}.flo", (n, n + 1))
            occlusions = root / f"train/flow_occlusions/left/into_future/{n:07}.png"
            mask(occlusions, columns(0, 1)[0].byte() * 255)
    return root


def middlebury(root):
    for name, base in (
        ("other-data/Beanbags", 0),
        ("other-data/Venus", 20),
        ("eval-data/Army", 40),
    ):
        for n in (9, 10, 11):
            frame(root / name / f"frame{n:02}.png", base + n)
    flow(root / "other-gt-flow/Venus/flow10.flo", (30, 31), valid=~columns(0))
    return root


def hd1k(root):
    for scene in (0, 1):
        for n in (10, 11):
            mark, name = 20 * scene + n, f"{scene:06}_{n:04}.png"
            frame(root / "hd1k_input/image_2" / name, mark, channels=1)
            frame(root / "hd1k_challenge/image_2" / name, mark + 100, channels=1)
            flow(root / "hd1k_flow_gt/flow_occ" / name, (mark, mark + 1), valid=columns(1))
    return root


def spring(root):
    for side, base in (("left", 0), ("right", 100)):
        for n in (1, 2, 3):
            frame(root / f"train/0001/frame_{side}/frame_{side}_{n:04}.png", base + n)
            if n < 3:
                frame(root / f"test/0003/frame_{side}/frame_{side}_{n:04}.png", base + 50 + n)
            for view, step in ((f"FW_{side}", 1), (f"BW_{side}", -1)):
                if 1 <= n + step <= 3:
                    path = root / f"train/0001/flow_{view}/flow_{view}_{n:04}.flo5"
                    flow(path, (base + n, base + n + step), (8, 12))
    return root
