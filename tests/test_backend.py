import subprocess
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import flowrecon as fr
from flowrecon import backend
from flowrecon._native import library, loader
from flowrecon._native.library import Library
from tests import oracles
from tests.forked import run_script
from tests.helpers import assert_near, rand, run_python, smooth_at


@pytest.fixture
def no_kernels():
    with (
        mock.patch.dict(loader.loaded, cpu="no compiler was found", cuda="no nvcc was found"),
        mock.patch.object(backend, "_warned", set()),
        fr.use_backend("auto"),
    ):
        yield


@pytest.mark.parametrize(
    ("name", "launches", "samples"),
    [("auto", 1, 0), ("native", 1, 0), ("kornia", 0, 1), ("reference", 0, 0)],
)
def test_the_chosen_backend_is_what_runs(name, launches, samples):
    with (
        fr.use_backend(name),
        mock.patch.object(Library, "launch", autospec=True, wraps=Library.launch) as launch,
        mock.patch.object(torch, "grid_sampler", wraps=torch.grid_sampler) as grid_sampler,
    ):
        fr.resample2d(torch.rand(1, 3, 4, 5), torch.rand(1, 2, 4, 5))
        assert fr.active_backend("cpu") == name.replace("auto", "native")
    assert (launch.call_count, grid_sampler.call_count) == (launches, samples)


def test_choice_nests_survives_an_error_and_reaches_other_threads():
    seen = []
    with fr.use_backend("reference"):
        with pytest.raises(KeyError), fr.use_backend("kornia"):
            thread = threading.Thread(target=lambda: seen.append(fr.active_backend()))
            thread.start()
            thread.join()
            raise KeyError
        seen.append(fr.active_backend())
    assert seen == ["kornia", "reference"]


def test_backward_runs_after_the_block_has_ended(backend_device):
    image, flow = torch.arange(5.0).expand(1, 1, 3, 5), torch.full((1, 2, 3, 5), 0.5)
    flow = flow.to(backend_device).requires_grad_()
    out = fr.resample2d(image.to(backend_device), flow)
    with fr.use_backend("reference"):
        out.sum().backward()
    assert_near(flow.grad[0, 0, 0], [1, 1, 1, 1, 0], 1e-6)


def test_falling_back_warns_once_and_says_why(no_kernels):
    image, flow = rand(1, 3, 4, 7), smooth_at(1, 2, 4, 7)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fr.census_loss(image, image)
        out = fr.resample2d(image, flow)
        assert fr.active_backend("cpu") == "kornia"
    (warning,) = (warning for warning in caught if warning.category is RuntimeWarning)
    assert "no compiler was found" in str(warning.message)
    assert "no compiler was found" in fr.info()["cpu"]
    assert_near(out, oracles.resample(image, flow), 1e-13)


def test_asking_for_kernels_that_cannot_run_raises(no_kernels):
    with pytest.raises(RuntimeError, match="was found"):
        fr.use_backend("native")
    assert fr.info()["backend"] == "auto"


def test_device_without_kernels():
    with fr.use_backend("native"), pytest.raises(RuntimeError, match="no kernels for mps"):
        fr.active_backend("mps")
    with mock.patch.object(torch.version, "hip", "6.0"), mock.patch.dict(loader.loaded, clear=True):
        assert "ROCm" in fr.info()["cuda"]


def test_unknown_name_is_refused():
    with pytest.raises(ValueError, match="'native', 'kornia', 'reference', but got 'cuda'"):
        fr.use_backend("cuda")
    with (
        mock.patch.object(backend, "_requested", "fast"),
        pytest.raises(ValueError, match="FLOWRECON_BACKEND must be one of"),
    ):
        fr.resample2d(torch.rand(1, 3, 4, 5), torch.rand(1, 2, 4, 5))


def test_import_is_light_and_reads_the_environment():
    script = """
import sys, torch
import flowrecon as fr
from flowrecon._native import loader
print(fr.active_backend(), torch.cuda.is_initialized(), *loader.loaded)
print(*{"kornia", "skimage", "scipy", "torch._dynamo", "sympy"} & set(sys.modules))
"""
    assert run_python("-c", script, FLOWRECON_BACKEND="Reference").split() == ["reference", "False"]


def test_one_object_may_be_entered_again_and_inside_itself():
    before, choice, seen = fr.info()["backend"], fr.use_backend("reference"), []
    for _ in range(2):
        with choice:
            with fr.use_backend("kornia"):
                with choice:
                    seen.append(fr.active_backend())
                seen.append(fr.active_backend())
            seen.append(fr.active_backend())
        seen.append(fr.info()["backend"])
    assert seen == ["reference", "kornia", "reference", before] * 2


def test_decorator_holds_during_each_call_and_no_longer():
    before = fr.info()["backend"]

    @fr.use_backend("reference")
    def divide(by):
        return fr.active_backend(), 1 / by

    assert fr.info()["backend"] == before
    assert divide(1) == divide(1) == ("reference", 1)
    with pytest.raises(ZeroDivisionError):
        divide(0)
    assert fr.info()["backend"] == before


def test_a_choice_without_a_block_lasts_until_the_block_around_it_ends():
    before = fr.info()["backend"]
    with fr.use_backend("kornia"):
        fr.use_backend("reference")
        assert fr.active_backend() == "reference"
    assert fr.info()["backend"] == before


def test_calls_of_a_decorated_function_may_overlap():
    before, inside = fr.info()["backend"], threading.Barrier(4, timeout=60)

    @fr.use_backend("reference")
    def work(_):
        inside.wait()
        return fr.active_backend()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == ["reference"] * 4
    assert fr.info()["backend"] == before


def test_a_choice_compiles():
    def warp(image):
        with fr.use_backend("reference"):
            return fr.resample2d(image, image * 0)

    image, before = rand(1, 2, 3, 4), fr.info()["backend"]
    compiled = torch.compile(warp, fullgraph=True, backend="eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(3):
            fr.use_backend(before)
            assert torch.equal(compiled(image), image)
    assert fr.info()["backend"] == before


@pytest.mark.parametrize("started", [False, True])
def test_the_driver_is_asked_in_a_child_unless_this_process_has_started_it(tmp_path, started):
    source, path = tmp_path / "probe.c", tmp_path / "libflowrecon_cuda.so"
    source.write_text(f"""
        #include <stdio.h>
        #include <unistd.h>
        char text[40];
        int flowrecon_abi_version(void) {{ return {library.ABI_VERSION}; }}
        const char* flowrecon_probe(void) {{ sprintf(text, "asked by %d", getpid()); return text; }}
    """)
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    script = f"""
import os, pathlib, torch, flowrecon as fr
from flowrecon._native import loader
loader.find("cpu")
loader.built_file = lambda name: pathlib.Path({str(path)!r})
torch.cuda.is_initialized = lambda: {started}
print(int(fr.info()["cuda"].split("asked by")[1]) == os.getpid())
"""
    assert run_script(script).split() == [str(started)]
