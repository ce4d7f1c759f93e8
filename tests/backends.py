"""Every way in which an op can run, and how to switch to it."""

import contextlib
import fcntl
import functools
import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import torch

import flowrecon as fr
from flowrecon._native import loader
from flowrecon._native.library import Library
from tests.data import ROOT

# "emulated" is the CUDA code run on the CPU. "wide" is the CPU code at AVX-512's 16 lanes, in
# instructions that every machine has. It stands in where the processor lacks AVX-512.
CPU = loader.cpu_variants()
CPU += [] if "avx512" in CPU else ["wide"]
KERNELS = [*CPU, "emulated", *(["cuda"] if torch.cuda.is_available() else [])]
ALL = [*KERNELS, "reference", "kornia"]

# `make sanitize` points this at a folder of instrumented builds.
_PREBUILT = os.environ.get("FLOWRECON_TEST_LIBRARIES")


def _build(name):
    folder = ROOT / "build" / "tests"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"libflowrecon_{name}.so"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["make", "-s", "-j2", "-C", ROOT / "tests" / "emulator", name], check=True)
    return path


@functools.cache
def library(name):
    """Fails, and never skips, where a library is missing: a fallback must not hide that."""
    if _PREBUILT:
        path = Path(_PREBUILT) / f"libflowrecon_{name}.so"
    elif name in ("emulated", "wide"):
        path = _build(name)
    else:
        path = loader.built_file(f"libflowrecon_{name}.so")
    if path is None:
        pytest.fail(f"the {name} kernels are not installed: {fr.info()}")
    return Library(path, "cuda" if name == "emulated" else name)


@contextlib.contextmanager
def running_on(name):
    """Route every op to one backend or library, and yield the device for its tensors."""
    if name in ("native", "reference", "kornia", "cuda"):
        with fr.use_backend("native" if name == "cuda" else name):
            yield torch.device("cuda" if name == "cuda" else "cpu")
        return
    with mock.patch.dict(loader.loaded, cpu=library(name)), fr.use_backend("native"):
        yield torch.device("cpu")
