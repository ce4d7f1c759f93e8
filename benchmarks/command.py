"""The options of ``examples/benchmark.py``, and its loop over the cases."""

from dataclasses import replace
from pathlib import Path

import click
import torch
from tqdm import tqdm

import flowrecon as fr
from benchmarks import allocator, catalog, report
from benchmarks.agreement import Disagreement
from benchmarks.case import Case, Setting
from benchmarks.job import Bench, run_job
from benchmarks.run import run_case
from benchmarks.scripts.worker import choose_build
from benchmarks.workers import WorkFailed


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@click.option("--list", "list_cases", is_flag=True, help="Name the cases, and stop.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option("--threads", type=click.IntRange(1), default=2, help="Of torch and OpenCV.")
@click.option("--seconds", type=click.FloatRange(0), default=2.0, help="Of timing, for each case.")
@click.option("--no-compile", is_flag=True, help="Leave out the compiled peers.")
@click.option(
    "--no-compile-in", metavar="NAME", multiple=True, help="The same, for these cases alone."
)
@click.option("--no-memory", is_flag=True, help="Do not measure peak memory.")
@click.option("--only-ours", is_flag=True, help="Leave out every peer, the jobs, and memory.")
@click.option("--quick", is_flag=True, help="Tiny sizes and no compiling: a test, not a measure.")
@click.option(
    "--build",
    type=click.Choice(["best", "avx512", "avx2", "baseline"]),
    default="best",
    help="Of flowrecon's CPU kernels. Torch and the peers keep their best code.",
)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of pairs with their true flow, for fit_flow.  [default: built-in pairs]",
)
@click.option(
    "--video",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="For flowrecon fit.  [default: a synthetic one]",
)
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
    no_compile_in: tuple[str, ...],
    no_memory: bool,
    only_ours: bool,
    quick: bool,
    build: str,
    data: Path | None,
    video: Path | None,
    output: Path,
) -> None:
    """Time flowrecon beside its peers. NAMES are suites, cases or wildcards; the default is all."""
    try:
        cases = catalog.select(names)
        uncompiled = catalog.select(no_compile_in) if no_compile_in else []
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if list_cases:
        click.echo("\n".join(f"{case.name:32}{case.title}" for case in cases))
        return
    if not output.parent.is_dir():
        raise click.UsageError(f"The folder of --output, {output.parent}, does not exist.")
    if device == "cuda" and not torch.cuda.is_available():
        raise click.UsageError("--device cuda needs a GPU, but torch sees none.")
    if only_ours or device != "cpu":
        cases = [case for case in cases if isinstance(case, Case)]
        if not cases:
            raise click.UsageError("These jobs run only on the CPU, and beside their peers.")
    try:
        choose_build(build)
    except OSError as error:
        raise click.UsageError(str(error)) from None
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
        build=build,
    )
    results, jobs, failures = [], [], []
    bench = Bench(setting, quick, data, video)
    with tqdm(cases, unit="case", disable=None) as progress:
        for case in progress:
            progress.set_description(case.name)
            try:
                if isinstance(case, Case):
                    own = replace(setting, compile=False) if case in uncompiled else setting
                    results.append(run_case(case, own, progress.set_postfix_str))
                else:
                    jobs.append(run_job(case, bench))
            except (Disagreement, WorkFailed, torch.OutOfMemoryError) as error:
                failures.append(f"{case.name} was not timed: {error}")
    if results or jobs:
        with_aims = not quick and (device == "cuda" or threads == 2)
        click.echo(report.write(results, jobs, setting, output, with_aims))
    if failures:
        raise click.ClickException("\n".join(failures))
