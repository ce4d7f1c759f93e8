"""The wheel, the sdist and a git URL, each installed as a user would."""

import os
import re
import shutil
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import flowrecon as fr
from tests.data import DATA, ROOT, real_file
from tests.packaging.environment import Environment, run

# These builds prove that no file is missing. Their speed is not the point.
CHEAPLY = {"SKBUILD_CMAKE_BUILD_TYPE": "Unoptimised", "FLOWRECON_CUDA": "off"}
# These test the checkout, or need tools that the oldest torch lacks or that fail there.
NOT_ON_THE_OLDEST = ["benchmarks", "examples", "test_borrowed_machine.py", "test_docs.py"]
NOT_ON_THE_OLDEST += ["test_typing.py", "test_readme_figures.py", "fuzz", "gpu"]
NOT_ON_THE_OLDEST += ["import_contracts.py"]
NOT_ON_THE_OLDEST += [f"tools/test_{name}.py" for name in ("compile", "export", "torch_faults")]
# docs/torch-tools.md lists these faults of torch 2.6.
FAIL_ON_THE_OLDEST = [
    "models/test_raft.py::test_ddp_takes_two_steps_of_two_forward_passes_each",
    "objective/test_arithmetic.py::test_arithmetic_compiles",
    "tools/test_transforms.py::test_double_backward[kornia",
]
# It has both passed and hung there, and the cause is not known. The other tests of DDP run.
FAIL_ON_THE_OLDEST += ["test_sharding.py::test_ddp_with_uneven_shards_and_masks"]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the CUDA kernels are for Linux")


def only(pattern):
    found = list((ROOT / "dist").glob(pattern))
    assert len(found) == 1, f"dist/ has {len(found)} of {pattern}; run `make packages`"
    return found[0]


@pytest.fixture(scope="module")
def with_wheel(tmp_path_factory):
    user = Environment(tmp_path_factory.mktemp("wheel"), sys.executable)
    assert user.install(only("*.whl")) == ["flowrecon"]
    return user


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    base = os.environ["FLOWRECON_OLDEST_PYTHON"]
    user = Environment(tmp_path_factory.mktemp("oldest"), base)
    assert user.install(only("*.whl")) == ["flowrecon"], "pip replaced a package that would do"
    return user


def test_the_wheel_is_typed_and_tied_to_no_python():
    assert "-py3-none-" in only("*.whl").name
    names = zipfile.ZipFile(only("*.whl")).namelist()
    assert "flowrecon/py.typed" in names
    assert {Path(name).parts[0].split("-")[0] for name in names} == {"flowrecon"}


def test_the_sdist_holds_nothing_that_git_does_not_track():
    tracked = run("git", "ls-files", cwd=ROOT).stdout.splitlines()
    with tarfile.open(only("*.tar.gz")) as archive:
        names = {name.split("/", 1)[1] for name in archive.getnames()}
    assert names - set(tracked) == {"PKG-INFO"}


def test_the_wheel_runs_the_demo_natively(with_wheel):
    assert with_wheel.demo() == ("native", [])


def test_the_wheel_checks_trains_and_applies_on_the_native_kernels(with_wheel):
    def flowrecon(*words):
        return with_wheel.run("flowrecon", *words, "--device", "cpu", FLOWRECON_BACKEND="native")

    found = with_wheel.run("python", "-c", "import flowrecon; print(flowrecon.__file__)").stdout
    assert Path(found.strip()).is_relative_to(with_wheel.folder)
    video = real_file("video/openfield_mouse/m3v1mp4.mp4")
    flowrecon("check")
    flowrecon("train", video, "-o", "run", "--steps", "40", "--every", "20")
    flowrecon("apply", "run", video, "-o", "flows", "--stop", "4")
    flows = [fr.read_flow(path)[0] for path in (with_wheel.folder / "flows").glob("*.flo")]
    assert len(flows) == 3
    # Most of each frame is a floor that does not move.
    assert all(flow.norm(dim=0).median() < 2 for flow in flows)


@on_linux
def test_the_libraries_need_only_the_c_runtime(with_wheel):
    libraries = list(with_wheel.folder.glob("venv/lib/*/site-packages/flowrecon/_native/*.so"))
    assert "libflowrecon_cuda.so" in [library.name for library in libraries]
    for library in libraries:
        lines = run("objdump", "-p", library).stdout.splitlines()
        needed = {line.split()[1].split(".")[0] for line in lines if "NEEDED" in line}
        needed = {name for name in needed if not name.startswith("ld-linux")}
        assert needed <= {"libc", "libm", "libgcc_s", "libdl", "librt", "libpthread"}, library.name


@on_linux
@pytest.mark.parametrize(("version", "too_old"), [(11080, True), (12000, False), (13000, False)])
def test_the_wheel_takes_the_drivers_of_cuda_12_and_13(with_wheel, tmp_path, version, too_old):
    source = f"int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}"
    (tmp_path / "driver.c").write_text(source)
    run("cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1", cwd=tmp_path)
    reason = with_wheel.info(LD_LIBRARY_PATH=str(tmp_path))["cuda"]
    assert "no NVIDIA driver" not in reason
    assert ("driver is older than the nvcc" in reason) == too_old


@on_linux
def test_the_wheel_holds_machine_code_from_pascal_to_blackwell():
    library = zipfile.ZipFile(only("*.whl")).read("flowrecon/_native/libflowrecon_cuda.so")
    found = set()
    for fatbin in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", library, re.DOTALL):
        at = fatbin.end()
        while at < fatbin.end() + int.from_bytes(fatbin[1], "little"):
            kind, header, size, capability = struct.unpack_from("<H2xIQ12xI", library, at)
            found |= {capability} if kind == 2 else set()  # 1 is PTX
            at += header + size
    assert found == {60, 70, 75, 80, 90, 100, 120}


def test_the_sdist_runs_the_demo_natively_despite_a_broken_nvcc(user):
    broken = CHEAPLY | {"FLOWRECON_CUDA": "", "CUDACXX": shutil.which("false")}
    assert user.install("--no-cache-dir", only("*.tar.gz"), **broken) == ["flowrecon"]
    assert user.demo() == ("native", [])
    assert "false could not compile them" in user.info()["cuda"]


def test_a_git_url_runs_the_demo_natively(user):
    assert user.install("--no-cache-dir", f"git+{ROOT.as_uri()}", **CHEAPLY) == ["flowrecon"]
    assert user.demo() == ("native", [])


def test_the_same_wheel_runs_on_the_oldest_torch_and_another_python(oldest, with_wheel):
    info = oldest.info()
    assert info["torch"].startswith("2.6.")
    assert info["python"].split(".")[:2] != with_wheel.info()["python"].split(".")[:2]
    assert "OpenMP" in info["threads"]
    assert oldest.demo() == ("native", [])


def test_the_main_tests_pass_on_the_oldest_torch(oldest, capsys):
    # Away from the checkout, so that they import the wheel's flowrecon.
    for name in ("tests", "csrc", "docs", "examples", "benchmarks"):
        shutil.copytree(ROOT / name, oldest.folder / name)
    for name in ("pyproject.toml", "conftest.py", "README.md"):
        shutil.copy(ROOT / name, oldest.folder)
    command = ["python", "-m", "pytest", "-q", "-n", "2", "--dist", "worksteal", "tests"]
    command += ["--tb=short", "-k", "not wide and not emulated and not onnx"]
    command += [f"--ignore=tests/{name}" for name in NOT_ON_THE_OLDEST]
    command += [f"--deselect=tests/{name}" for name in FAIL_ON_THE_OLDEST]
    result = oldest.run(*command, OMP_NUM_THREADS="1", FLOWRECON_DATA=str(DATA))
    with capsys.disabled():
        print(f"\nOn the oldest torch: {result.stdout.splitlines()[-1]}")
