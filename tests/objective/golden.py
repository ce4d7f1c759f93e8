"""The golden files, as arguments of UnsupervisedLoss."""

import numpy
import torch

import flowrecon as fr
from tests.data import ROOT

# Each file with its recipe.
CASES = {
    "deepethogram": "deepethogram",
    "arflow_warmup": "arflow-warmup",
    "arflow_sintel": "arflow-sintel",
    "arflow_kitti": "arflow-kitti",
    "uflow_sintel": "uflow-sintel",
    "uflow_kitti": "uflow-kitti",
    "smurf_plain": "smurf-sintel",
    "smurf_full_warp": "smurf-sintel",
    "unflow_chairs": "unflow-chairs",
    "unflow_kitti": "unflow-kitti",
}


class Case:
    def __init__(self, file, dtype=torch.float64, device="cpu"):
        with numpy.load(ROOT / "tests" / "golden" / f"{file}.npz") as arrays:
            self.data = {key: torch.from_numpy(arrays[key]).to(device) for key in arrays}
        self.recipe = CASES.get(file)
        self.device = device
        self.clip = self["frames"].to(dtype) / 255
        self.flows = [flow.to(dtype).requires_grad_() for flow in self.series("flow")]
        self.backward = [flow.to(dtype).requires_grad_() for flow in self.series("backward")]
        self.options, self.keywords = {}, {}
        if "mean" in self.data:
            self.options = {"mean": self["mean"], "std": self["std"]}
            self.clip = (self.clip - self["mean"].view(3, 1, 1, 1)) / self["std"].view(3, 1, 1, 1)
        if "offset" in self.data:
            full_clip = self["full_frames"].to(dtype) / 255
            self.keywords = {"full_clip": full_clip, "offset": self["offset"]}

    def __getitem__(self, key):
        return self.data[key]

    def series(self, prefix):
        return [self.data[key] for i in range(9) if (key := f"{prefix}_{i}") in self.data]

    def report(self, recipe=None, step=None, **overrides):
        criterion = fr.UnsupervisedLoss.from_recipe(
            recipe or self.recipe, **self.options, **overrides
        ).to(self.device)
        return criterion(self.clip, self.flows, self.backward or None, step, **self.keywords)


def assert_matches(actual, golden, tolerance=1e-6):
    """The error of the golden files' README: relative to the array's largest entry."""
    assert actual.shape == golden.shape
    error = (actual.detach().double() - golden.double()).abs().max()
    assert error <= tolerance * golden.abs().max(), f"off by {error / golden.abs().max():.2e}"
