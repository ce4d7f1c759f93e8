"""The options of ``examples/benchmark.py``, and its loop over the cases."""

from pathlib import Path

import click
import torch
from tqdm import tqdm

import flowrecon as fr
from benchmarks import allocator, catalog, limits, report
from benchmarks.agreement import Disagreement
from benchmarks.case import Setting
from benchmarks.run import run_case


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@click.option("--list", "list_cases", is_flag=True, help="Name the cases, and stop.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option("--threads", type=click.IntRange(1), default=2, help="Of torch and OpenCV.")
@click.option("--seconds", type=click.FloatRange(0), default=2.0, help="Of timing, for each case.")
@click.option("--no-compile", is_flag=True, help="Leave out the compiled peers.")
@click.option("--no-memory", is_flag=True, help="Do not measure peak memory.")
@click.option("--only-ours", is_flag=True, help="Leave out every peer, and memory.")
@click.option("--quick", is_flag=True, help="Tiny sizes and no compiling: a test, not a measure.")
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    default="benchmark",
    help="The files' path, without .md, .json and .png.",
)
def main(
    names: tuple[str, ...],
    list_cases: bool,
    device: str,
    threads: int,
    seconds: float,
    no_compile: bool,
    no_memory: bool,
    only_ours: bool,
    quick: bool,
    output: Path,
) -> None:
    """Time flowrecon beside its peers. NAMES are suites, cases or wildcards; the default is all."""
    try:
        cases = catalog.select(names)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if list_cases:
        click.echo("\n".join(f"{case.name:32}{case.title}" for case in cases))
        return
    if not output.parent.is_dir():
        raise click.UsageError(f"The folder of --output, {output.parent}, does not exist.")
    if device == "cuda" and not torch.cuda.is_available():
        raise click.UsageError("--device cuda needs a GPU, but torch sees none.")
    if not fr.info()[device].startswith("native"):
        raise click.ClickException(f"On {device}, flowrecon has {fr.info()[device]}.")

    if allocator.GLIBC:
        allocator.keep_warm()
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    setting = Setting(
        device,
        threads,
        *catalog.SIZES["quick" if quick else device],
        seconds=0 if quick else seconds,
        compile=not (no_compile or only_ours or quick),
        peers=not only_ours,
        memory=not (no_memory or only_ours),
    )
    peak_rate = limits.peak_rate(device, setting.seconds / 2)
    results, failures = [], []
    with tqdm(cases, unit="case", disable=None) as progress:
        for case in progress:
            progress.set_description(case.name)
            try:
                results.append(run_case(case, setting, peak_rate, progress.set_postfix_str))
            except (Disagreement, torch.OutOfMemoryError) as error:
                failures.append(f"{case.name} was not timed: {error}")
    if results:
        with_aims = not quick and (device == "cuda" or threads == 2)
        click.echo(report.write(results, setting, peak_rate, output, with_aims))
    if failures:
        raise click.ClickException("\n".join(failures))
