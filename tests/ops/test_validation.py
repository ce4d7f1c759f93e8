"""torch.ops.flowrecon is public, so each op refuses what its kernel could not survive."""

import math

import pytest
import torch

from tests.helpers import gradcheck
from tests.ops.calls import OF_ONE_IMAGE, arguments, first, operator
from tests.ops.cases import CASES, direct

every_op = pytest.mark.parametrize("name", CASES)
REFUSED = (ValueError, TypeError)


def without_memory(tensor):
    """A view whose storage has since shrunk, as the parameters of FSDP do."""
    view = torch.stack((tensor, tensor))[1]
    view.untyped_storage().resize_(8)
    return view


SPOILT_TENSORS = {
    "a shorter batch": lambda t: t[:1],
    "a smaller last side": lambda t: t[..., :-1],
    "a dimension less": lambda t: t[0],
    "a dimension more": lambda t: t[..., None],
    "int32": lambda t: t.int(),
    "complex": lambda t: t.to(torch.complex64),
    "float8": lambda t: t.to(torch.float8_e4m3fn),
    "another device": lambda t: t.to("meta"),
    "no memory": without_memory,
}
# With an offset the sizes of image and flow are free, and a lone image has nothing to match.
HARMLESS = {
    ("resample", "image", "a smaller last side"),
    ("resample", "flow", "a smaller last side"),
    ("sample", "image", "a smaller last side"),
    ("sample", "positions", "a smaller last side"),
    *(
        (name, "image", how)
        for name in OF_ONE_IMAGE
        for how in ("a smaller last side", "a shorter batch", "another device")
    ),
}
BOUND_BY_GRAD = ("a shorter batch", "another device")
BAD_OPTIONS = {
    "size": [[0, 4], [-1, 4], [9], [9, 4, 4], [2**32 + 9, 4]],
    "mode": ["cubic"],
    "padding": ["wrap"],
    "patch": [[0, 3], [-1, 3], [3], [3, 3, 3], [2**32 + 1, 1]],
    "dilation": [[0, 1], [1, -1], [1], [1, 2**32], [2**62, 1]],
    "eps": [-1.0, math.nan],
    "exponent": [0.0, math.inf],
    "rim": [-1],
    "levels": [0, 17, 2**32 + 2],
    "radius": [-1, 13, 2**32 + 1],
    "taps": [[], [0.5, 0.5], [1 / 17] * 17, [0.2, 0.5, 0.3], [math.nan], [1.0] * 3, [-1.0, 3, -1]],
    "data_range": [0.0, math.nan],
    "window": [-3, 1, 4, 9, 17, 2**32 + 3],
    "order": [0, 3, 2**32 + 1],
    "edge": [-1.0, math.inf],
}


def backward_call(name):
    good = arguments(name)
    return {"grad": torch.rand_like(first(operator(name)(**good))), "needs": [True, False], **good}


def bad_calls(name, good):
    for key, value in good.items():
        if isinstance(value, torch.Tensor):
            for how, spoil in SPOILT_TENSORS.items():
                if (name, key, how) not in HARMLESS or ("grad" in good and how in BOUND_BY_GRAD):
                    yield f"{key} with {how}", {**good, key: spoil(value)}
        for option in BAD_OPTIONS.get(key, []):
            if (name, key, option) != ("_ncc", "window", 9):  # only too wide for the census
                yield f"{key}={option}", {**good, key: option}


def accepted(function, calls):
    for label, call in calls:
        try:
            function(**call)
        except REFUSED:
            continue
        yield label


@every_op
def test_forward_refuses_bad_arguments(name):
    passed = list(accepted(operator(name), bad_calls(name, arguments(name))))
    assert not passed


@every_op
@pytest.mark.parametrize("differentiable", [False, True])
def test_backward_refuses_bad_arguments(name, differentiable):
    good = backward_call(name)
    good["grad"].requires_grad_(differentiable)
    calls = [*bad_calls(name, good), ("float64 grad", {**good, "grad": good["grad"].double()})]
    calls += [(f"needs={needs}", {**good, "needs": needs}) for needs in ([], [True], [True] * 3)]
    passed = list(accepted(operator(f"{name}_backward"), calls))
    assert not passed


@every_op
@pytest.mark.parametrize("differentiable", [False, True])
def test_backward_that_needs_nothing_returns_nothing(name, differentiable):
    call = {**backward_call(name), "needs": [False, False]}
    call["grad"].requires_grad_(differentiable)
    assert operator(f"{name}_backward")(**call) == []


@pytest.mark.parametrize(("name", "absent"), [("photometric", {"y": None}), ("smoothness", {})])
def test_backward_refuses_a_gradient_that_it_cannot_give(name, absent):
    with pytest.raises(ValueError, match="needs"):
        operator(f"{name}_backward")(**{**backward_call(name), **absent, "needs": [True, True]})


@pytest.mark.parametrize("name", ["ssim", "photometric"])
def test_mask_that_asks_for_a_gradient_is_refused(name):
    call = arguments(name)
    call["mask"].requires_grad_()
    with pytest.raises(ValueError, match="masks are constants"):
        operator(name)(**call)


def test_gradient_that_the_kernel_lacks_comes_from_the_twin():
    flow, image, *rest = arguments("smoothness", dtype=torch.float64).values()
    gradcheck(lambda flow, image: operator("smoothness")(flow, image, *rest)[0], flow, image)


@every_op
@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_mkldnn])
def test_tensor_that_is_not_strided_is_refused(name, convert):
    x, *rest = arguments(name).values()
    with pytest.raises(TypeError, match="must be a dense tensor"):
        operator(name)(convert(x), *rest)


@every_op
def test_lazy_negation_and_lazy_zeros_are_read_by_their_values(name):
    x, *rest = arguments(name).values()
    negated = torch.complex(x, -x).conj().imag
    assert negated.is_neg()
    zeros = torch._efficientzerotensor(x.shape)
    for function in (operator(name), direct(name)):
        torch.testing.assert_close(function(negated, *rest), function(x, *rest))
        torch.testing.assert_close(function(zeros, *rest), function(x * 0, *rest))


def test_options_at_their_limits(kernel_device):
    call = {**arguments("photometric", kernel_device), "rim": 2**63 - 1}
    assert not any(result.any() for result in operator("photometric")(**call))

    call = arguments("resample", kernel_device)
    call["offset"][0], call["offset"][1] = 2**63 - 1, -(2**63)
    out, image = operator("resample")(**call), call["image"]
    corners = torch.stack((image[0, :, -1, -1], image[1, :, 0, 0]))
    assert torch.equal(out, corners[:, :, None, None].expand_as(out))

    for dilation in ([2**23, 100], [100, 2**23]):
        call = {**arguments("correlation", kernel_device), "patch": [2, 2], "dilation": dilation}
        out = operator("correlation")(**call)
        torch.testing.assert_close(out[:, 0], (call["a"] * call["b"]).mean(1))
        assert not out[:, 1:].any()
