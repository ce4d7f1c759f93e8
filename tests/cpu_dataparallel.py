"""Run the real ``nn.DataParallel`` on CPU tensors, over pretend devices.

    with cpu_data_parallel(3):
        out = nn.DataParallel(module)(x)   # build, call and backward inside the block
        out.sum().backward()

Without this, ``nn.DataParallel`` on a machine with no accelerator just calls the
module, so a test of it proves nothing.

Still torch's own code: ``DataParallel.__init__`` and ``forward``, ``scatter_kwargs``,
``replicate``, ``parallel_apply`` (one thread per replica), ``gather``, and the
``Scatter``, ``Gather``, ``Broadcast`` and ``ReduceAddCoalesced`` autograd functions.
Substituted: four copy primitives, device discovery, and the device and stream guards.

Inside a replica, ``tensor.device`` reads ``cpu:<replica>``. A tensor that was never
moved (a plain attribute, a factory call without ``device=``) reads ``cpu``. Combining
tensors of two devices raises ``DeviceMismatch``, as a GPU would.

Limits: placement is checked in forward only; nothing is learnt about CUDA streams,
device guards or kernels; results of extension functions that bypass ``torch.ops`` look
unmoved (pass ``check_devices=False``); the patches are process-wide while the block is
open and rely on private names. Run on torch 2.13 only. Run this file to check it.
"""

import contextlib
import importlib
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

__all__ = ["DeviceMismatch", "cpu_data_parallel"]

_READ_DEVICE = Tensor.device.__get__
_MAY_CROSS = {"copy_", "__getitem__", "__setitem__", "view_as", "expand_as", "reshape_as"}


class DeviceMismatch(RuntimeError):
    """One operation received tensors from different pretend devices."""


def _place(tensor, index):
    # The mark sits on the storage, so views inherit it and it dies with the data.
    tensor.untyped_storage().pretend_device = index
    return tensor


def _where(tensor):
    """Index of the pretend device, or None for a tensor still on the host."""
    return getattr(tensor.untyped_storage(), "pretend_device", None)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _scatter(tensor, devices, sizes, dim, streams):
    parts = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    return [_place(p if d == 0 else p.clone(), d) for p, d in zip(parts, devices, strict=False)]


def _gather(tensors, dim, destination):
    with torch.autocast("cpu", enabled=False):  # a copy must not be recast
        return _place(torch.cat([t.to(tensors[0].dtype) for t in tensors], dim), destination)


def _broadcast(tensors, devices, buffer_size):
    # The first device keeps the originals; that is why its in-place writes survive.
    copies = [[_place(t.detach().clone(), d) for t in tensors] for d in devices[1:]]
    return [[_place(t, devices[0]) for t in tensors], *copies]


def _reduce_add(tensors, destination=None):
    return sum(tensors[1:], tensors[0])


class _PassAsGpu(TorchFunctionMode):
    """Gets CPU tensors past the "not a CPU tensor" checks in torch's autograd functions."""

    def __init__(self, placed_only):
        super().__init__()
        self.placed_only = placed_only

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func == _READ_DEVICE and not (self.placed_only and _where(args[0]) is None):
            return torch.device("cuda", _where(args[0]) or 0)
        if func is Tensor.get_device:
            return _where(args[0]) or 0
        return func(*args, **(kwargs or {}))


class _TrackPlacement(TorchFunctionMode):
    """Follows every tensor through one replica's forward."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(func, "__name__", str(func))
        if func == _READ_DEVICE:
            index = _where(args[0])
            return torch.device("cpu") if index is None else torch.device("cpu", index)

        inputs = _tensors((args, kwargs))
        target = kwargs.get("device")
        if name in ("to", "type_as"):
            for arg in (*args[1:], *kwargs.values()):
                if isinstance(arg, Tensor):
                    target = self.__torch_function__(_READ_DEVICE, (), (arg,))
                elif isinstance(arg, (str, torch.device)):
                    target = arg
        elif name == "cpu":
            target = "cpu"

        if target is not None:
            index = torch.device(target).index
        elif name in _MAY_CROSS:
            index = _where(inputs[0])
        else:
            # A 0-dim host tensor counts as a Python number, as it does on a GPU.
            seen = {_where(t) for t in inputs if t.ndim or _where(t) is not None}
            if len(seen) > 1:
                labels = sorted("host" if i is None else f"device {i}" for i in seen)
                raise DeviceMismatch(f"{name}() received tensors on {' and '.join(labels)}")
            index = seen.pop() if seen else None

        result = func(*args, **kwargs)
        if target is not None and any(result is t and _where(t) != index for t in inputs):
            result = result.clone()  # a no-op on CPU, a copy between real devices
        for tensor in _tensors(result):
            if not any(tensor.untyped_storage() is t.untyped_storage() for t in inputs):
                _place(tensor, index)
        return result


class _TorchWith:
    """The ``torch`` module with a few names replaced, for one importing module only."""

    def __init__(self, **replaced):
        vars(self).update(replaced)

    def __getattr__(self, name):
        return getattr(torch, name)


@contextlib.contextmanager
def cpu_data_parallel(devices=2, *, check_devices=True):
    """Make ``nn.DataParallel`` see ``devices`` pretend devices backed by the CPU."""
    if torch.__version__ < "2.13":
        pytest.skip("this stand-in for several devices follows the internals of torch 2.13")
    wrapper, threads, functions, comm = (
        importlib.import_module(f"torch.nn.parallel.{name}")
        for name in ("data_parallel", "parallel_apply", "_functions", "comm")
    )
    cpu = torch.device("cpu")
    accelerator = SimpleNamespace(
        is_available=lambda: True,
        current_accelerator=lambda: cpu,
        current_stream=lambda index=None: contextlib.nullcontext(),
        device_index=lambda index: _TrackPlacement() if check_devices else contextlib.nullcontext(),
    )

    def admit_cpu(function):
        real = function.forward

        def forward(*args):
            in_backward = torch._C._current_graph_task_id() != -1
            with _PassAsGpu(check_devices and function is functions.Gather and not in_backward):
                return real(*args)

        return function, "forward", staticmethod(forward)

    patches = [
        (torch._C, "_scatter", _scatter),
        (torch._C, "_gather", _gather),
        (torch._C, "_broadcast_coalesced", _broadcast),
        (comm, "reduce_add", _reduce_add),
        (wrapper, "_get_available_device_type", lambda: "cpu"),
        (wrapper, "_get_all_device_indices", lambda: list(range(devices))),
        (wrapper, "torch", _TorchWith(device=lambda *args: cpu)),
        (
            threads,
            "torch",
            _TorchWith(
                accelerator=accelerator,
                is_autocast_enabled=lambda: torch.is_autocast_enabled("cpu"),
            ),
        ),
        *map(admit_cpu, (functions.Scatter, functions.Gather, functions.Broadcast)),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, value in patches:
            # CPU-only builds lack the C primitives altogether.
            stack.enter_context(mock.patch.object(owner, name, value, create=owner is torch._C))
        yield


def _self_check():
    import threading

    torch.set_num_threads(1)
    torch.manual_seed(0)
    calls = []

    class Good(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 3, padding=1)
            self.register_buffer("mean", torch.rand(1, 3, 1, 1))

        def forward(self, x, gains):
            calls.append((len(x), threading.current_thread()))
            y = self.conv(x - self.mean) + torch.arange(x.shape[-1], device=x.device)
            return {"levels": tuple(y.tanh() * g for g in gains)}

    good = Good().double()
    x = torch.rand(7, 3, 4, 4, dtype=torch.float64, requires_grad=True)
    gains = [torch.rand(7, 1, 1, 1, dtype=torch.float64, requires_grad=True) for _ in range(2)]

    def outputs_and_grads(module):
        levels = module(x, gains)["levels"]
        loss = sum(level.square().sum() for level in levels)
        return levels, torch.autograd.grad(loss, [x, *gains, *good.parameters()])

    expected = outputs_and_grads(good)
    for count, shards in {2: [4, 3], 3: [3, 3, 1], 5: [2, 2, 2, 1], 8: [1] * 7}.items():
        calls.clear()
        with cpu_data_parallel(count):
            actual = outputs_and_grads(nn.DataParallel(good))
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)
        assert sorted((n for n, _ in calls), reverse=True) == shards
        assert len({t for _, t in calls} - {threading.current_thread()}) == len(shards)
        print(f"(a) {count} devices, shards {shards}: outputs and gradients match")

    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = 0
            self.register_buffer("in_place", torch.zeros(()))
            self.register_buffer("rebound", torch.zeros(()))

        def forward(self, x):
            self.count += 1
            self.in_place.add_(len(x))
            self.rebound = self.rebound + len(x)
            return x

    def counts():
        module = Counter()
        parallel = nn.DataParallel(module)
        for _ in range(10):
            parallel(torch.zeros(3, 1))
        return module.count, int(module.in_place), int(module.rebound)

    with cpu_data_parallel(1):
        assert counts() == (10, 30, 30)
    with cpu_data_parallel(2):
        assert counts() == (0, 20, 0)
    print("(b) counter, in-place buffer, rebound buffer: 10, 30, 30 on one device; 0, 20, 0 on two")

    class Holder(nn.Module):
        def __init__(self, body):
            super().__init__()
            self.body = body
            self.plain = torch.ones(4)
            self.cache = {}
            self.register_buffer("buffer", torch.ones(4))

        def forward(self, x):
            return self.body(self, x)

    def cached(module, x, key):
        return x + module.cache.setdefault(key, torch.ones(4, device=x.device))

    cases = [
        ("plain attribute", True, lambda m, x: x * m.plain),
        ("plain attribute, cast only", True, lambda m, x: x * m.plain.to(x.dtype)),
        ("factory without device=", True, lambda m, x: x + torch.arange(4)),
        ("cache keyed by shape", True, lambda m, x: cached(m, x, x.shape)),
        ("buffer", False, lambda m, x: x * m.buffer),
        (
            "plain attribute, moved",
            False,
            lambda m, x: x * m.plain.to(x.device) * m.plain.type_as(x),
        ),
        ("cache keyed by device", False, lambda m, x: cached(m, x, x.device)),
    ]
    for label, faulty, body in cases:
        caught = False
        with cpu_data_parallel(2):
            try:
                nn.DataParallel(Holder(body))(torch.rand(4, 4))
            except DeviceMismatch:
                caught = True
        assert caught == faulty, label
        print(f"(c) {label}: {'detected' if caught else 'accepted'}")

    assert importlib.import_module("torch.nn.parallel.parallel_apply").torch is torch
    if not torch.accelerator.is_available():
        assert nn.DataParallel(good).device_ids == []
    print("patches removed; all checks passed")


if __name__ == "__main__":
    _self_check()
