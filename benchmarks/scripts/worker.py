"""Does work for the benchmark with whichever flowrecon this Python has, so that releases compare.

    python worker.py BUILD THREADS              # answers requests
    python worker.py BUILD THREADS fit ...      # runs that command of flowrecon

BUILD is a CPU build of the kernels, or "best". Requests and answers are lines of JSON, and the
first answer says which files were loaded. A request that names a ``work`` reads its arguments from
the file ``inputs``, does it once, and writes its tensors to ``results``. An empty request does the
same work again. Only what the release be9e456 has may be used here.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import flowrecon as fr
from flowrecon._native import loader

Step = Callable[[], list[Tensor]]


def choose_build(build: str) -> None:
    """Use that build of the CPU kernels from now on. The code of torch and the peers stays."""
    if build != "best":
        loader.loaded["cpu"] = loader.Library(library_of(build), build)


def library_of(build: str) -> Path:
    if build not in loader.cpu_variants():
        raise OSError(f"This processor runs the builds {loader.cpu_variants()}, and not {build}.")
    if (path := loader.built_file(f"libflowrecon_{build}.so")) is None:
        raise OSError(f"The flowrecon in {Path(fr.__file__).parent} has no {build} build.")
    return path


def fit(pairs: list[tuple[Tensor, Tensor]], **options: Any) -> Step:
    return lambda: [fr.fit_flow(first, second, **options) for first, second in pairs]


def cost_volumes(levels: list[tuple[Tensor, Tensor, Tensor]]) -> Step:
    """Each level is two feature maps and the volume's gradient."""

    def step() -> list[Tensor]:
        results = []
        for a, b, grad in levels:
            volume = fr.correlation(a.requires_grad_(), b.requires_grad_())
            results += [volume, *torch.autograd.grad(volume, (a, b), grad)]
        return results

    return step


def small_training_step(weights: dict[str, Tensor], clip: Tensor) -> Step:
    """The learning rate is 0, so that all steps do the same work."""
    network, criterion = fr.models.PWCNet("small", bidirectional=True), fr.UnsupervisedLoss()
    network.load_state_dict(weights)
    optimizer = torch.optim.Adam(network.parameters(), lr=0)

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        forward, backward = network(clip)
        loss = criterion(clip, forward, backward).mean()
        loss.backward()
        optimizer.step()
        gradients = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
        return [loss, *forward, *backward, torch.cat(gradients)]

    return step


WORKS: dict[str, Callable[..., Step]] = {
    work.__name__: work for work in (fit, cost_volumes, small_training_step)
}


def peak_bytes() -> int | None:
    """The most resident memory that this process has held, on Linux."""
    status = Path("/proc/self/status")
    found = re.findall(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else []
    return 1024 * int(found[0]) if found else None


def serve() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr

    def answer(**fields: object) -> None:
        print(json.dumps(fields), file=answers, flush=True)

    if isinstance(library := loader.find("cpu"), str):
        raise OSError(f"This flowrecon has no kernels: {library}")
    fr.use_backend("native")
    answer(package=str(Path(fr.__file__).resolve().parent), library=str(library.path.resolve()))
    step: Step = list
    for line in sys.stdin:
        if request := json.loads(line):
            step = WORKS[request["work"]](**torch.load(request["inputs"]))
        start = time.perf_counter()
        results = step()
        seconds = time.perf_counter() - start
        if request:
            torch.save([result.detach() for result in results], request["results"])
        del results
        answer(seconds=seconds, peak_bytes=peak_bytes() if request else None)


def main(build: str, threads: str, *command: str) -> None:
    torch.set_num_threads(int(threads))
    choose_build(build)
    if not command:
        return serve()
    from flowrecon import cli

    return cli.main(command, prog_name="flowrecon")


if __name__ == "__main__":
    main(*sys.argv[1:])
