"""A release of torch may drop any private name. That may cost speed, but no result."""

import ast
import contextlib
import functools
import importlib
import re
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import torch

from tests.forked import run_script
from tests.helpers import rand, run_python, smooth_at

PACKAGE = Path(find_spec("flowrecon").origin).parent  # without importing it
SOURCE = PACKAGE / "_native" / "torch_state.py"
NAMES = re.findall(r'_private\("([\w.]+)"\)', SOURCE.read_text())
# Torch's own Python never reads these in a plain forward and backward pass.
SPARE = [name for name in NAMES if not name.endswith(("_active", "_level", "_is_tracing"))]


def owner(name):
    *path, last = name.split(".")
    return functools.reduce(getattr, path, torch), last


@contextlib.contextmanager
def hidden(names):
    present = [owner(name) for name in names if hasattr(*owner(name))]
    kept = [vars(parent).pop(last) for parent, last in present]
    try:
        yield
    finally:
        for (parent, last), value in zip(present, kept, strict=True):
            setattr(parent, last, value)


def loss(image, flow):
    import flowrecon as fr

    return fr.ssim_loss(fr.resample2d(image, flow), image, window=3)


def gradient(function, image, flow, **options):
    flow = flow.detach().requires_grad_()
    return torch.autograd.grad(function(image, flow), flow, **options)[0]


def under_every_tool(image, flow):
    def operator(image, flow):
        return torch.ops.flowrecon.resample(image, flow, None, "bilinear", "border").sum()

    def checkpointed(*args):
        return torch.utils.checkpoint.checkpoint(loss, *args, use_reentrant=False)

    with torch.autograd.forward_ad.dual_level():
        dual = loss(image, torch.autograd.forward_ad.make_dual(flow, flow))
        tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
    torch.compiler.reset()
    traces = hasattr(torch.jit, "trace")  # gone in torch 2.16
    traced = torch.jit.trace(loss, (image, flow), check_trace=False) if traces else loss
    return (
        loss(image, flow),
        tangent,
        *(gradient(function, image, flow) for function in (loss, operator, checkpointed)),
        gradient(torch.compile(loss, fullgraph=True, backend="aot_eager"), image, flow),
        gradient(loss, image, flow, grad_outputs=flow[0, 0, 0], is_grads_batched=True),
        torch.func.grad(loss, 1)(image, flow),
        torch.vmap(loss)(image[:, None], flow[:, None]),
        traced(image, 2 * flow),
    )


def assert_tools_give_the_twins_results():
    import flowrecon as fr

    image, flow = rand(2, 3, 6, 7), smooth_at(2, 2, 6, 7)
    with fr.use_backend("native"):
        found = under_every_tool(image, flow)
    with fr.use_backend("reference"):
        value, slope = loss(image, flow), gradient(loss, image, flow)
        expected = (value, (slope * flow).sum(), slope)
        expected += (gradient(lambda *args: fr.resample2d(*args).sum(), image, flow), slope, slope)
        expected += (flow[0, 0, 0].view(-1, 1, 1, 1, 1) * slope, slope)
        expected += (
            torch.stack([loss(i[None], f[None]) for i, f in zip(image, flow, strict=True)]),
        )
        expected += (loss(image, 2 * flow),)
    torch.testing.assert_close(found, expected)


pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")


@pytest.mark.parametrize("name", NAMES)
def test_each_name_may_be_missing(name):
    from flowrecon._native import torch_state

    with mock.patch.dict(vars(torch_state)):
        with hidden([name]):
            importlib.reload(torch_state)
        assert_tools_give_the_twins_results()


def test_import_works_with_every_name_hidden():
    script = """
from unittest import mock
from tests.ops.test_private_names import *
import torch._dynamo
impl = torch.library.Library.impl
def without_the_key(self, name, function, key="", **options):
    return impl(self, name, function, key.replace("FuncTorch", "Gone"), **options)
with (
    hidden(NAMES),
    mock.patch.object(torch.library.Library, "impl", without_the_key),
):
    import flowrecon as fr
print(fr.info()["threads"])
assert_tools_give_the_twins_results()
"""
    assert "from torch's" in run_script(script)


def test_names_that_torch_can_spare_may_be_deleted():
    script = """
from tests.ops.test_private_names import *
image, flow = rand(2, 3, 6, 7), smooth_at(2, 2, 6, 7)
with hidden(SPARE):
    import flowrecon as fr
    found = fr.active_backend(), gradient(loss, image, flow)
with fr.use_backend("reference"):
    torch.testing.assert_close(found[1], gradient(loss, image, flow))
print(found[0])
"""
    assert run_python("-c", script).split() == ["native"]


def test_a_constant_function_has_the_mark_that_torch_would_give_it():
    from flowrecon._native.torch_state import constant_when_compiled

    theirs = torch.compiler.assume_constant_result(lambda: 0)
    assert vars(constant_when_compiled(lambda: 0)) == vars(theirs) != {}


def test_no_other_file_names_anything_private_of_torch():
    def private(node):
        text = ast.unparse(node)
        ours = text.startswith("torch.ops.flowrecon.")
        return not ours and re.search(r"(^|from |import )torch(\.\w+)*\._[A-Za-z]", text)

    kinds = (ast.Attribute, ast.Import, ast.ImportFrom)
    found = [
        f"{path}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, kinds) and private(node)
    ]
    assert found == []
