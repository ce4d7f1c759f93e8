"""Run a command with a pretend ``cuda:0``, in a CPU build of torch.

Its tensors live in host memory but carry CUDA's dispatch keys. Torch's ops run their CPU kernels,
and ours run the CUDA sources in tests/emulator. As CUDA does, it refuses to mix devices and
honours ``set_sync_debug_mode("error")``. It says nothing of speed, memory, cuDNN or cuBLAS, has no
streams, graphs, second device or Triton, and only one thread may use it.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build" / "tests"


def build_device():
    """Compile device.cpp against the installed torch, unless neither has changed."""
    torch = metadata.distribution("torch")
    root, source = Path(torch.locate_file("torch")), HERE / "device.cpp"
    if (root / "lib/libtorch_cuda.so").exists():
        sys.exit("This torch is built for CUDA. Only a CPU build can pretend.")
    digest = hashlib.sha256(f"{root} {torch.version} {source.read_text()}".encode()).hexdigest()
    library = BUILD / f"device-{digest[:12]}.so"
    if not library.exists():
        part = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{root}/include"]
        links = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltorch_cpu", "-lc10"]
        subprocess.run(
            [os.environ.get("CXX", "c++"), *flags, source, *links, "-o", part], check=True
        )
        part.replace(library)
    return library


def main():
    parser = argparse.ArgumentParser("python -m tests.pretend_cuda", description=__doc__)
    add = parser.add_argument
    add("--tf32", action="store_true", help="round float32 convolutions' inputs, as cuDNN does")
    add("--avg-pool-bug", action="store_true", help="give avg_pool2d the bug of pytorch#188344")
    add("--device-seed", type=int, default=0, metavar="N", help="draw other numbers on the device")
    add("program")
    add("words", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    emulator = HERE.parent / "emulator"
    subprocess.run(["make", "-s", "-j2", "-C", emulator, "emulated"], check=True)
    for name, first in [("PATH", Path(sys.executable).parent), ("PYTHONPATH", HERE / "site")]:
        os.environ[name] = os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))
    os.environ.update(
        PRETEND_CUDA_DEVICE=str(build_device()),
        PRETEND_CUDA_KERNELS=str(BUILD / "libflowrecon_emulated.so"),
        PRETEND_CUDA_TF32=str(int(arguments.tf32)),
        PRETEND_CUDA_AVG_POOL_BUG=str(int(arguments.avg_pool_bug)),
        PRETEND_CUDA_SEED=str(arguments.device_seed),
    )
    os.execvp(arguments.program, [arguments.program, *arguments.words])


if __name__ == "__main__":
    main()
