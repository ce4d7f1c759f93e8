"""Recognises that memory ran out, and says what each command's user can do about it."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import click
import torch

# Only the allocator of a GPU has an exception of its own. torch's CPU allocator, oneDNN, cuBLAS,
# cuDNN and flowrecon's kernels all raise a plain RuntimeError.
_MESSAGES = re.compile(
    r"out of memory|not enough memory|can(no|')t allocate memory|bad_alloc|alloc(ation)?_failed"
    r"|could not create a primitive$",
    re.IGNORECASE | re.MULTILINE,
)
# The system kills a worker for which there is no memory, or no more shared memory.
_OF_A_WORKER = re.compile(
    r"DataLoader worker .*(killed by signal: (Killed|Bus error)|shared memory|</torch_)", re.DOTALL
)
_ON_A_GPU = re.compile(r"\b(CUDA|CUBLAS|CUDNN|MPS|HIP|XPU)")

# The commands stream their sources, so most of them have no option that changes what they hold.
ADVICE = {
    "train": "Lower --batch or --crop",
    "fit": "Lower --scale",
    "apply": "Lower --scale",
    "assess": "Assess fewer networks at a time",
    "stabilize": "Lower --scale or --average",
    "track": "Lower --scale",
    "warp": "Use a smaller picture",
    "show": "Use smaller flows",
    "eval": "Use smaller flows",
    "convert": "Use smaller flows",
    "demo": "Pass --quick",
}
_FOR_ANY_COMMAND = "Close other programs"
_STAY_ON_THEIR_DEVICE = ("train", "check")


def failed_allocation(error: BaseException | None) -> BaseException | None:
    """The failed allocation that this error is, or that a reader has turned into it."""
    if error is None or isinstance(error, (MemoryError, torch.OutOfMemoryError)):
        return error
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return error
    if isinstance(error, RuntimeError) and _MESSAGES.search(str(error)):
        return error
    return failed_allocation(error.__cause__)


@contextmanager
def advising(context: click.Context, advice: str | None = None) -> Iterator[None]:
    """Turn a failed allocation into one line, with ``advice`` or else that of the command."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RuntimeError) and _OF_A_WORKER.search(f"{error} {error.__cause__}"):
            raise click.ClickException("The loader ran out of memory. Lower --workers.") from None
        if (cause := failed_allocation(error)) is None:
            raise
        command = context.invoked_subcommand or context.command.name or ""
        advice = advice or ADVICE.get(command, _FOR_ANY_COMMAND)
        on_gpu = isinstance(cause, torch.OutOfMemoryError) or _ON_A_GPU.search(str(cause))
        if on_gpu and command not in _STAY_ON_THEIR_DEVICE:
            advice += ", or pass --device cpu"
        where = " on the GPU" if on_gpu else ""
        raise click.ClickException(f"Out of memory{where}. {advice}.") from None
