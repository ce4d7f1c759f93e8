"""Times a loss step here and in another checkout, turn by turn, and measures its peak memory.

    python tests/objective/compare_speed.py OTHER/.venv/bin/python
    python tests/objective/compare_speed.py composed  # this checkout, without the fused step

A step is forward plus backward, for 4 pairs of frames. Times are the least of all turns: by the
clock or, on one thread, in the process's CPU time. Memory is what a step adds to the resident
set. This needs Linux with glibc, which is told to keep its memory, so that no page fault is timed.
"""

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

# The strides of each family's flows, and whether it has backward flows.
NETWORKS = {
    "default": ([4, 8, 16, 32, 64], True),
    "deepethogram": ([2, 4, 8], False),
    "arflow-sintel": ([1, 2, 4, 8, 16], True),
    "smurf-sintel": ([1] * 12, True),
}
# The default loss with a user's term of this weight, on the best flow at its own size.
USERS_TERMS = {"default+term": 0.1, "default+zero": 0.0}
CASES = [*NETWORKS, *USERS_TERMS]
WARM = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_MAX_": "0"}
SIZES = [(384, 512), (96, 128)]
BATCH, TURN_SECONDS = 4, 0.15


def make_step(case: str, height: int, width: int, levels: int) -> Callable[[], None]:
    import torch
    from torch.nn.functional import interpolate

    import flowrecon as fr

    class Brightness(fr.objective.Term):
        def forward(self, view):
            x, y = view.grey_warped, view.grey_target
            return fr.photometric_loss(x, y, view.mask, reduction="batch")

    torch.manual_seed(0)
    recipe = case.split("+")[0]
    terms = {"own": Brightness(USERS_TERMS[case])} if case in USERS_TERMS else {}
    strides, both_ways = NETWORKS[recipe]
    clip, motion = torch.rand(BATCH, 3, 2, height, width), 4 * torch.randn(BATCH, 2, 4, 5)
    flows = [
        [
            (
                sign * interpolate(motion, (height // s, width // s), mode="bicubic") / s
            ).requires_grad_()
            for s in strides[:levels]
        ]
        for sign in (1, -1)[: 1 + both_ways]
    ]
    criterion = fr.UnsupervisedLoss.from_recipe(recipe, terms=terms)
    assert fr.active_backend() == "native"

    def step() -> None:
        criterion(clip, *flows).mean().backward()
        for side in flows:
            for flow in side:
                flow.grad = None

    return step


def peak_bytes(step: Callable[[], None]) -> int:
    def read(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    step()
    return read("VmHWM") - before


def serve(threads: int) -> None:
    """Answer a case with its memory, and each empty line after it with a turn's best time."""
    clock = time.process_time if threads == 1 else time.perf_counter
    for line in sys.stdin:
        if line.strip():
            step = make_step(*json.loads(line))
            step()
            print(peak_bytes(step), flush=True)
            continue
        times: list[float] = []
        while sum(times) < TURN_SECONDS:
            start = clock()
            step()
            times.append(clock() - start)
        print(min(times), flush=True)


def ask(worker: subprocess.Popen[str], line: str) -> float:
    assert worker.stdin and worker.stdout
    time.sleep(0.02)  # The other's threads spin for a while before they sleep.
    print(line, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="the interpreter of the other checkout, or `composed`")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--levels", type=int, default=12, help="the most levels or iterations")
    parser.add_argument("--recipes", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    if options.python == "serve-composed":
        mock.patch("flowrecon.objective._fused.evaluate", lambda *args: None).start()
    if options.python.startswith("serve"):
        return serve(options.threads)

    environment = {**os.environ, **WARM, "OMP_NUM_THREADS": str(options.threads)}
    is_composed, threads = options.python == "composed", f"--threads={options.threads}"
    other = (sys.executable, "serve-composed") if is_composed else (options.python, "serve")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [
        subprocess.Popen(
            [python, "-I", __file__, role, threads], env=environment, text=True, **pipes
        )
        for python, role in (other, (sys.executable, "serve"))
    ]
    print(f"{'':24}{'other ms':>10}{'this ms':>10}{'ratio':>8}{'other MB':>10}{'this MB':>10}")
    for height, width in SIZES:
        for recipe in options.recipes:
            case = json.dumps([recipe, height, width, options.levels])
            memory = [ask(worker, case) / 1e6 for worker in workers]
            turns = [[ask(worker, "") for worker in workers] for _ in range(options.turns)]
            other, this = (1e3 * min(times) for times in zip(*turns, strict=True))
            print(
                f"{recipe:15}{f'{height}x{width}':9}{other:10.2f}{this:10.2f}{other / this:8.2f}"
                f"{memory[0]:10.1f}{memory[1]:10.1f}",
                flush=True,
            )
    for worker in workers:
        worker.communicate()
    return None


if __name__ == "__main__":
    main()
