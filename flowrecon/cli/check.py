"""``flowrecon check``."""

import click
import torch

import flowrecon as fr
from flowrecon.cli import _common, _memory, _trials

_ROW = "{:<22}{:<10}{:>9}{:>10}  {:<12}{:>10}{:>10}{:>8}  {}"


@click.command()
@_common.device_option
def check(device: torch.device) -> None:
    """Run every kernel beside its plain-torch twin, and print errors and speed.

    Errors are shares of the twin's largest value in float64 on the CPU. Times are of forward plus
    backward, at a smaller size on a slow or full device. The twins are not tuned for speed. The
    last row runs a network, which checks torch's own ops too.

    The exit status is 1 if the device has no kernels, if one fails, or if an error exceeds 1e-9 in
    float64, 2e-4 in float32, 2e-3 in float16 or 2e-2 in bfloat16. Run it once on a new GPU, and
    please report a row that fails.
    """
    with fr.use_backend("auto"):
        about = fr.info()
    if device.type == "cuda":
        about["device"] = f"{device}, {torch.cuda.get_device_name(device)}"
    click.echo("".join(f"{name:<10} {value}\n" for name, value in about.items()))
    if not about.get(device.type, "").startswith("native"):
        cause = about.get(device.type, "no kernels")
        raise click.ClickException(f"There is nothing to check: {device.type} has {cause}.")

    titles = "value", "gradient", "timed at", "ms", "twin's ms", "ratio", ""
    click.echo(_ROW.format("call", "dtype", *titles).rstrip())
    failed = [
        f"{name} in {str(dtype)[6:]}"
        for name, trial in _trials.TRIALS.items()
        for dtype in trial.dtypes
        if not _passes(name, trial, device, dtype)
    ]
    if failed:
        raise click.ClickException(f"{len(failed)} failed: {', '.join(failed)}.")
    click.echo("\nEvery kernel agrees with its twin.")


def _passes(name: str, trial: _trials.Trial, device: torch.device, dtype: torch.dtype) -> bool:
    try:
        value, gradient, agrees = trial.errors(device, dtype)
        timed = trial.times(device, dtype)
    except RuntimeError as error:  # a failed launch must not hide the other rows
        # Running out of memory at the smallest size says nothing about the kernel.
        if _memory.failed_allocation(error):
            raise
        click.echo(f"{name:<22}{str(dtype)[6:]:<10}FAILED: {str(error).splitlines()[0]}")
        return False
    figures = f"{value:.1e}", "-" if gradient is None else f"{gradient:.1e}"
    times = _time_cells(*timed) if timed else ("-",) * 4
    click.echo(_ROW.format(name, str(dtype)[6:], *figures, *times, "ok" if agrees else "MISMATCH"))
    return agrees


def _time_cells(size: _trials.Size, seconds: float, twin_seconds: float) -> tuple[str, ...]:
    times = f"{1e3 * seconds:.3f}", f"{1e3 * twin_seconds:.3f}", f"{twin_seconds / seconds:.1f}"
    return "x".join(map(str, size)), *times
