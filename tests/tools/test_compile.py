"""torch.compile. Tracing with symbolic sizes is slow, so all of it together is opt-in."""

import math

import pytest
import torch
from torch._dynamo.exc import RecompileError
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor

import flowrecon as fr
from tests.tools.everything import EveryKernel, Everything, assert_same, inputs, outcome

# No two sizes are equal, or torch would take them for one symbol.
SHAPES = [{"batch": 4, "size": (11, 14)}, {"batch": 5, "size": (16, 9)}]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # Otherwise inductor compiles a probe of each instruction set, and starts Python to load it.
    with inductor.patch({"cpp.vec_isa_ok": True}):
        yield


def assert_one_graph_serves(module, device, shapes, compiler):
    compiled = torch.compile(module, fullgraph=True, dynamic=len(shapes) > 1, backend=compiler)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in shapes:
            args = inputs(device, **shape)
            assert_same(outcome(compiled, args), outcome(module, args))


def test_nothing_breaks_the_graph(distinct_parts, backend_device):
    assert_one_graph_serves(distinct_parts, backend_device, SHAPES[:1], "eager")


def test_default_compiler_calls_every_kernel_at_any_size():
    with fr.use_backend("native"):
        assert_one_graph_serves(EveryKernel(), "cpu", SHAPES, "inductor")


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [SHAPES[:1], SHAPES], ids=["static", "dynamic"])
def test_everything_on_the_default_compiler(distinct_parts, backend_device, shapes, request):
    if len(shapes) > 1 and fr.active_backend() == "reference":
        reason = "inductor ties one of the twins to the height"
        request.applymarker(pytest.mark.xfail(raises=RecompileError, reason=reason, strict=True))
    assert_one_graph_serves(distinct_parts, backend_device, shapes, "inductor")


@pytest.mark.slow
def test_ms_ssim_of_an_odd_side_on_the_default_compiler():
    assert_one_graph_serves(Everything(["ms_ssim"]).double(), "cpu", SHAPES, "inductor")


def test_options_that_change_between_calls_are_followed():
    def losses(x, y, number, window):
        return (
            fr.ssim_loss(x, y, window=window, sigma=number, data_range=number),
            fr.census_loss(x, y, window=window),
            fr.smoothness_loss(x, y, edge=number, penalty=fr.Charbonnier(number)),
            fr.correlation(x, y, radius=window // 2),
        )

    compiled, pair = torch.compile(losses, fullgraph=True, backend="aot_eager"), inputs()[:2]
    for options in [(1.5, 3), (0.8, 5), (2.5, 5)]:
        assert_same(compiled(*pair, *options), losses(*pair, *options))


def test_compiled_code_follows_the_choice_of_backend():
    counter, (x, _, flow, _) = CompileCounterWithBackend("eager"), inputs()
    compiled = torch.compile(fr.resample2d, fullgraph=True, backend=counter)
    for name in ("native", "reference"):
        with fr.use_backend(name):
            compiled(x, flow)
    assert ["flowrecon.resample" in graph.code for graph in counter.graphs] == [True, False]


def test_transform_inside_compiled_code():
    x, _, flow, back = inputs()

    def tangent(flow):
        return torch.func.jvp(lambda flow: fr.resample2d(x, flow), (flow,), (back,))[1]

    assert_same(torch.compile(tangent, fullgraph=True, backend="aot_eager")(flow), tangent(flow))


def test_compiled_autograd_follows_an_eager_forward(backend_device):
    x = torch.rand(2, 2, 11, 14, device=backend_device, requires_grad=True)
    y = torch.rand_like(x)

    def forward():
        step = fr.UnsupervisedLoss()(torch.stack((y, y.flip(3)), 2), [x[..., ::2, ::2]]).mean()
        return fr.ssim_loss(fr.resample2d(y, x), y) + (step if fused else 0)

    fused = fr.active_backend(backend_device) == "native"
    expected, loss = torch.autograd.grad(forward(), x), forward()
    compiler = torch.compile(backend="eager", fullgraph=True)
    with torch._dynamo.compiled_autograd._enable(compiler):
        loss.backward()
    torch.testing.assert_close(x.grad, expected[0])


FRAME_SIZES = [(384, 512), (368, 496), (375, 1242), (436, 1024), (370, 1226), (200, 200)]
FRAME_SIZES += [(320, 448), (540, 960), (720, 405), (256, 832), (130, 194), (448, 1024)]


@pytest.mark.parametrize("compiler", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "recipe",
    [
        "default",
        *(pytest.param(r, marks=pytest.mark.slow) for r in ("arflow-sintel", "unflow-kitti")),
    ],
)
def test_a_few_graphs_serve_frames_of_every_size(recipe, compiler):
    criterion, counter = (
        fr.UnsupervisedLoss.from_recipe(recipe),
        CompileCounterWithBackend(compiler),
    )
    compiled = torch.compile(criterion, fullgraph=True, dynamic=True, backend=counter)
    for index, (height, width) in enumerate(FRAME_SIZES):
        clip, rounding = torch.rand(2, 3, 2, height, width), (math.floor, math.ceil)[index % 2]
        sizes = [(rounding(height / s), rounding(width / s)) for s in (4, 8, 16, 32, 64)]
        flows = [[torch.randn(2, 2, *size, requires_grad=True) for size in sizes] for _ in "fb"]
        assert_same(compiled(clip, *flows).mean(), criterion(clip, *flows).mean(), 1e-5)
    assert counter.frame_count <= 3


def test_numbers_that_change_between_calls_are_followed_by_the_default_compiler():
    """It keeps an earlier value of a float in some graphs (pytorch#194976)."""

    def losses(x, y, number):
        return (
            fr.ssim_loss(x, y, window=3, data_range=number, reduction="none"),
            fr.smoothness_loss(x, y, edge=number, reduction="none"),
        )

    compiled, pair = torch.compile(losses, fullgraph=True), inputs()[:2]
    for number in (1.5, 0.8, 2.5, 4.0):
        assert_same(compiled(*pair, number), losses(*pair, number))
