"""torch.export, and ONNX through standard operators."""

import io
from unittest import mock

import pytest
import torch
from torch import nn
from torch.export import Dim

import flowrecon as fr
from flowrecon._native import loader
from tests.tools.everything import EveryKernel, Everything, assert_same, inputs, outcome

FIRST, OTHER = {"batch": 4, "size": (11, 14)}, {"batch": 5, "size": (16, 9)}
ANY_SIZE = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)


def test_exported_program_gives_the_values_and_gradients(distinct_parts, args, backend_device):
    module = distinct_parts
    program = torch.export.export(module, inputs(backend_device))
    uses_kernels = "flowrecon" in program.graph_module.code
    assert uses_kernels == (fr.active_backend(backend_device) == "native")
    assert_same(outcome(program.module(), args), outcome(module, args))


@pytest.mark.slow
def test_exported_program_takes_any_size(distinct_parts, backend_device):
    module = distinct_parts
    example, args = inputs(backend_device, **FIRST), inputs(backend_device, **OTHER)
    program = torch.export.export(module, example, dynamic_shapes=[ANY_SIZE] * 4)
    assert_same(outcome(program.module(), args), outcome(module, args))


def test_saved_program_takes_any_size_and_runs_where_the_kernels_are_missing():
    module, file, args = EveryKernel(), io.BytesIO(), inputs(**OTHER)
    with fr.use_backend("native"):
        program = torch.export.export(module, inputs(**FIRST), dynamic_shapes=[ANY_SIZE] * 4)
    torch.export.save(program, file)
    loaded, expected = torch.export.load(io.BytesIO(file.getvalue())).module(), module(*args)
    assert_same(loaded(*args), expected)
    with mock.patch.dict(loader.loaded, cpu="not built"):
        assert_same(loaded(*args), expected)


class WarpAndCorrelate(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, x, y, flow):
        warped = fr.resample2d(y, flow, **self.options)
        return warped, fr.correlation(x, warped, radius=1, dilation=2)


def assert_runs_in_onnxruntime(module, shape, **options):
    import onnxruntime

    example, args = inputs(dtype=torch.float32, **FIRST)[:3], inputs(dtype=torch.float32, **shape)
    args[2][0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -1e10])
    model = torch.onnx.export(
        module.eval(), example, dynamo=True, verbose=False, **options
    ).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = session.run(None, {"x": args[0].numpy(), "y": args[1].numpy(), "flow": args[2].numpy()})
    expected = module(*args[:3])
    torch.testing.assert_close([torch.from_numpy(a) for a in found], expected, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("native", {}),
        ("kornia", {"mode": "nearest", "padding": "reflection"}),
        ("reference", {"mode": "nearest", "padding": "zeros"}),
    ],
)
def test_onnx(name, options):
    with fr.use_backend(name):
        assert_runs_in_onnxruntime(WarpAndCorrelate(**options), FIRST)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"padding": "zeros"}, {"mode": "bicubic", "padding": "reflection"}]
)
def test_onnx_at_any_size(options):
    module = WarpAndCorrelate(**options)
    assert_runs_in_onnxruntime(module, OTHER, dynamic_shapes=[ANY_SIZE] * 3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch cannot trace")
def test_jit_trace_records_the_computation(backend_device):
    # The ONNX exporter of torch before 2.9 traces this way.
    module = Everything(["resize_flow", "Reconstructor", "correlation", "ssim"]).to(backend_device)
    # In float32, because that is how a trace divides one size by another.
    example, args = (inputs(backend_device, torch.float32) for _ in range(2))
    traced = torch.jit.trace(module, example, strict=False, check_trace=False)
    torch.testing.assert_close(traced(*args), module(*args))
