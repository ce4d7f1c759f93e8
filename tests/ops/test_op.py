"""How the kernels are joined to autograd, to torch.ops and to torch's threads."""

import functools
from unittest import mock

import pytest
import torch

from flowrecon._native import library, loader
from tests import backends
from tests.ops.calls import arguments, first, learning, leaves, operator
from tests.ops.cases import CASES, direct, twin

every_op = pytest.mark.parametrize("name", CASES)
# A linear op needs only shapes; test_pyramid.py edits its input.
every_op_that_saves = pytest.mark.parametrize(
    "name", [n for n in CASES if not CASES[n][0].call.unread]
)


def results(function, args):
    out = first(function(*args))
    grad = torch.linspace(-1, 2, out.numel(), device=out.device).view(out.shape)
    return out, *torch.autograd.grad(out, leaves(args), grad)


@every_op
def test_opcheck(kernel_device, name):
    args = learning(name, kernel_device)
    # Tracing never reaches a library, so once for each kind of device is enough.
    traced = kernel_device.type == "cuda" or loader.find("cpu").variant == "baseline"
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    checks += ("test_aot_dispatch_dynamic",) * traced
    torch.library.opcheck(operator(name), args, test_utils=checks)
    with torch.no_grad():
        grad = torch.rand_like(first(operator(name)(*args)))
    backward = [grad, [True, len(leaves(args)) == 2], *arguments(name, kernel_device).values()]
    torch.library.opcheck(operator(f"{name}_backward"), backward, test_utils=checks[:3])


@every_op
def test_registered_op_gives_what_the_direct_call_does(name):
    args = learning(name)
    expected = results(direct(name), args)
    torch.testing.assert_close(results(operator(name), args), expected, rtol=0, atol=0)
    # As when an exported program is loaded on a machine without the kernels.
    with mock.patch.dict(loader.loaded, cpu="not built"):
        torch.testing.assert_close(results(operator(name), args), expected, rtol=1e-3, atol=1e-3)


@every_op
def test_registered_op_is_right_under_torch_func(name):
    x, *rest = arguments(name, dtype=torch.float64).values()
    stack = torch.stack((x, x.flip(0)))

    def transformed(function):
        def call(x):
            return first(function(x, *rest))

        return (
            torch.func.jvp(call, (x,), (x.flip(3),)),
            torch.func.grad(lambda x: call(x).square().sum())(x),
            torch.vmap(call)(stack),
        )

    torch.testing.assert_close(transformed(operator(name)), transformed(twin(name)))


@every_op_that_saves
def test_backward_keeps_nothing_but_the_inputs(kernel_device, name):
    args, saved = learning(name, kernel_device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        node = first(direct(name)(*args)).grad_fn
    assert [t.data_ptr() for t in saved] == [a.data_ptr() for a in args if torch.is_tensor(a)]
    assert not any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(vars(node))))


@every_op_that_saves
def test_editing_an_input_before_backward_raises(name):
    args = learning(name)
    out = first(direct(name)(*args))
    with torch.no_grad():
        args[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@every_op
def test_result_may_be_edited_in_place(name):
    args, native = learning(name), direct(name)
    expected = results(lambda *args: first(native(*args)) * 2, args)
    torch.testing.assert_close(results(lambda *args: first(native(*args)).mul_(2), args), expected)


@pytest.fixture
def _restore_threads():
    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)


@every_op
@pytest.mark.parametrize("variant", backends.CPU)
def test_results_do_not_depend_on_the_threads(_restore_threads, variant, name):
    # Large enough for the kernels to use every thread that they are given.
    args, native = learning(name, size=(131, 150)), direct(name)
    parallel_for, openmp = library.thread_pool()
    found = []
    with backends.running_on(variant):
        for threads, pool in [(1, (0, 0)), (2, (0, openmp)), (5, (parallel_for, openmp))]:
            with mock.patch.object(loader.find("cpu"), "_pool", pool):
                torch.set_num_threads(threads)
                found.append(results(native, args))
    for other in found[1:]:
        assert all(map(torch.equal, other, found[0]))


@every_op
def test_op_shows_under_its_name(name):
    def events(function):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            function()
        return {event.name for event in profile.events()}

    label, out = f"flowrecon::{name}", first(direct(name)(*learning(name)))
    assert out.grad_fn.name() == f"{label}Backward"
    assert f"{label}Backward" in events(out.sum().backward)
    for args in (learning(name), arguments(name).values()):
        assert label in events(functools.partial(direct(name), *args))
