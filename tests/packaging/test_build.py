"""The CMake scripts, on a copy of csrc without the kernels, so that it builds in seconds."""

import runpy
import shutil

import pytest

from tests.data import ROOT, real_file
from tests.packaging.environment import run

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")

# 1,024 threads leave each 64 registers.
SPILLING = """
__global__ void __launch_bounds__(1024) crowded(volatile float* data) {
  float held[96];
#pragma unroll
  for (int i = 0; i < 96; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 0; i < 96; ++i) data[i] = held[95 - i];
}
"""


@pytest.fixture
def source(tmp_path):
    folder = shutil.copytree(ROOT / "csrc", tmp_path / "csrc")
    for file in [*folder.glob("cpu/*.cpp"), *folder.glob("cuda/*.cu")]:
        if file.stem != "library":
            file.unlink()
    return folder


def configure(source, **settings):
    quicker = "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON"  # for a single file
    return run("cmake", "-S", source, "-B", source / "build", quicker, **settings)


def build(source, **settings):
    return run("cmake", "--build", source / "build", **settings)


def installed(source, **variables):
    configure(source, **variables)
    build(source)
    run("cmake", "--install", source / "build", "--prefix", source / "prefix")
    return source / "prefix" / "flowrecon" / "_native"


def test_a_broken_nvcc_leaves_the_cpu_kernels_and_the_reason(source):
    nvcc = source / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'error: #error -- unsupported GNU version!' >&2\nexit 1\n")
    nvcc.chmod(0o755)
    folder = installed(source, CUDACXX=str(nvcc))
    assert (folder / "libflowrecon_baseline.so").exists()
    assert not (folder / "libflowrecon_cuda.so").exists()
    assert "unsupported GNU version" in (folder / "cuda-not-built.txt").read_text()

    configure(source, CUDACXX=str(nvcc), FLOWRECON_CUDA="required")
    assert "unsupported GNU version" in build(source, succeeds=False).stderr


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"FLOWRECON_CUDA": "pip"}, "needs a C++ compiler"),
        ({"FLOWRECON_CUDA": "on"}, "must be off, pip, required"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_stops_the_build(source, setting, reason):
    result = configure(source, CXX=str(source / "none"), succeeds=False, **setting)
    assert reason in " ".join(result.stderr.split())


@needs_nvcc
def test_a_register_spill_fails_only_the_strict_build(source):
    (source / "cuda" / "crowded.cu").write_text(SPILLING)
    assert (installed(source) / "libflowrecon_cuda.so").exists()

    (source / "cuda" / "crowded.cu").touch()
    configure(source, FLOWRECON_CUDA="required", FLOWRECON_WERROR="1")
    assert "Registers are spilled" in build(source, succeeds=False).stderr


def test_the_interpreter_of_machine_code_can_follow_the_flags(monkeypatch):
    script = real_file("../tools/gpu_model/build.py")  # docs/dev/gpu-kernels.md describes it
    monkeypatch.chdir(ROOT)
    assert {"-O3", "-arch=compute_75"} <= {*runpy.run_path(str(script))["project_flags"]()}
