"""Does a job's work in a fresh process, with one build of the CPU kernels or the "best".

    python worker.py BUILD THREADS fit ...      # runs that command of flowrecon
    python worker.py BUILD THREADS pair FILE    # fits the two frames that torch.save put there

The second prints the fit's seconds, and the whole process's peak memory in bytes. It needs Linux.
"""

import re
import sys
import time
from pathlib import Path

import torch

import flowrecon as fr
from flowrecon._native import loader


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


def high_water_mark() -> int:
    """The most resident memory that this process has held, in bytes."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def main(build: str, threads: str, *command: str) -> None:
    torch.set_num_threads(int(threads))
    choose_build(build)
    fr.use_backend("native")
    if command[0] == "pair":
        first, second = torch.load(command[1])
        start = time.perf_counter()
        fr.fit_flow(first, second)
        print(time.perf_counter() - start, high_water_mark())
    else:
        from flowrecon import cli

        cli.main(command, prog_name="flowrecon")


if __name__ == "__main__":
    main(*sys.argv[1:])
