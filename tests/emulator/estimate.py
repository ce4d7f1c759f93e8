"""Estimate the time of a fast fit on a GPU, with the interpreter of machine code in ``gpu_model``.

The interpreter runs only a sample of each launch's blocks, and what a block does depends on the
data. So the emulator runs each call first, and supplies its results to the calls after it.
"""

import argparse
import collections
import importlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import flowrecon as fr
from flowrecon._native.library import Library
from tests import backends
from tests.emulator.torch_ops import TorchOps, as_on_a_gpu

SIZE = 1024, 1024


def least_or_most_of_three(block, instruction):
    """VIMNMX3, the one opcode of these kernels that the interpreter lacks."""
    target, *terms, wants_least = instruction.operands
    values = np.stack([block.u32(term).view(np.int32) for term in terms])
    block.put(target, np.where(block.flag(wants_least), values.min(0), values.max(0)))


def main():
    parser = argparse.ArgumentParser("python -m tests.emulator.estimate", description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of gpu_model")
    parser.add_argument("frames", type=Path, nargs=2, help="two pictures, which are resized")
    arguments = parser.parse_args()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(arguments.model))
    build, cost, runtime = map(importlib.import_module, ("build", "cost", "runtime"))
    importlib.import_module("machine").opcode("VIMNMX3")(least_or_most_of_three)
    cost.ALU.append("VIMNMX3")
    (cache := Path("build/gpu_model").resolve()).mkdir(parents=True, exist_ok=True)
    device = runtime.Device(build.Builder(cache).product(), blocks=4)
    interpreted, launch = Library(device.path, "cuda"), Library.launch
    totals = collections.defaultdict(collections.Counter)

    def costed(emulated, name, inputs, outputs, *numbers):
        launch(emulated, name, inputs, outputs, *numbers)
        with torch.utils._python_dispatch._disable_current_modes():
            copies = [t if t is None else t.clone() for t in outputs]
            with device.running(sample=True) as launches:
                launch(interpreted, name, inputs, copies, *numbers)
        size = sum(t.nbytes for t in (*inputs, *outputs) if t is not None)
        totals[name]["launches"] += len(launches)
        for gpu in cost.GPUS:
            busiest = cost.clocks(launches) / gpu.clocks_per_us
            totals[name][gpu.name] += max(busiest, size / gpu.bytes_per_us)

    first, second = (
        torch.nn.functional.interpolate(fr.read_image(path)[None], SIZE, mode="bicubic")
        for path in arguments.frames
    )
    first, second = first.contiguous(), second.contiguous()
    costing = mock.patch.object(Library, "launch", costed)
    with backends.running_on("emulated"), costing, as_on_a_gpu(), TorchOps() as ops:
        fr.fit_flow(first, second, motion="objects", fast=True)
    totals["torch"]["launches"] = ops.names.total()
    totals["torch"].update({gpu.name: ops.bytes / gpu.bytes_per_us for gpu in cost.GPUS})
    totals["all"] = sum(totals.values(), collections.Counter())
    for name, row in totals.items():
        times = "".join(f"{row[gpu.name]:8.1f} µs on {gpu.name}" for gpu in cost.GPUS)
        print(f"{name:16}{row['launches']:4} launches{times}")


if __name__ == "__main__":
    main()
