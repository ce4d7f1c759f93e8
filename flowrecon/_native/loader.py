"""Finds the library for a kind of device, or the reason why there is none."""

from importlib import metadata
from pathlib import Path

import torch

from flowrecon._native.library import Library

# Filled on first use, so that importing flowrecon never touches CUDA.
loaded: dict[str, Library | str] = {}


def find(device_type: str) -> Library | str:
    """The library for ``"cpu"``, ``"cuda"`` and so on, or why the kernels cannot run there."""
    if device_type not in loaded:
        try:
            loaded[device_type] = _load(device_type)
        except OSError as error:
            loaded[device_type] = str(error)
    return loaded[device_type]


def cpu_variants() -> list[str]:
    """The instruction sets that this processor runs, best first."""
    by_capability = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}
    return [*by_capability.get(torch.backends.cpu.get_cpu_capability(), []), "baseline"]


def built_file(name: str) -> Path | None:
    """Find a file that the build made. For a checkout, it lies with the installed package."""
    beside = Path(__file__).with_name(name)
    if beside.exists():
        return beside
    for distribution in metadata.distributions(name="flowrecon"):
        installed = Path(str(distribution.locate_file(f"flowrecon/_native/{name}")))
        if installed.exists():
            return installed
    return None


def _load(device_type: str) -> Library:
    if device_type not in ("cpu", "cuda"):
        raise OSError(f"there are no kernels for {device_type} devices")
    if device_type == "cuda" and torch.version.hip:
        raise OSError("this torch is built for ROCm, and the kernels are for CUDA")
    for variant in cpu_variants() if device_type == "cpu" else ["cuda"]:
        if path := built_file(f"libflowrecon_{variant}.so"):
            # Asking the driver starts it, after which a forked child cannot use CUDA.
            apart = variant == "cuda" and not torch.cuda.is_initialized()
            return Library(path, variant, probe_apart=apart)
    note = built_file(f"{device_type}-not-built.txt")
    raise OSError(note.read_text().strip() if note else "the kernels have not been built")
