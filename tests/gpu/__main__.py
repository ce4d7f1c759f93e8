"""All that only a GPU can show, in stages that run alone: ``python -m tests.gpu [STAGE...]``.

It uses the Python that runs it and whatever that has installed, and fetches nothing. Each stage
writes ``<stage>.log``, and a line of ``summary.txt``. A stage that fails or runs out of time does
not stop the later ones. If there are no CUDA kernels yet, any stage builds them first.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
WORK = ROOT / "build" / "gpu-check"
CORES = str(min(len(os.sched_getaffinity(0)), 16))
PYTHON = sys.executable
PYTEST = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]


class Missing(Exception):
    """A stage cannot run on this machine."""


def need(program):
    folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    if not (path := shutil.which(program, path=os.pathsep.join(folders))):
        raise Missing(f"{program} is not on the PATH")
    return path


def build(options):
    """Without pip, whose build backend may be absent. flowrecon finds them by this metadata."""
    cmake, about = need("cmake"), WORK / "site" / "flowrecon-0.dist-info"
    about.mkdir(parents=True, exist_ok=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: flowrecon\nVersion: 0+checkout\n")
    configure = [cmake, "-S", "csrc", "-B", WORK / "native", "-DCMAKE_BUILD_TYPE=Release"]
    yield ["env", "FLOWRECON_CUDA=required", *configure]
    yield [cmake, "--build", WORK / "native", "-j", CORES]
    yield [cmake, "--install", WORK / "native", "--prefix", WORK / "site"]


def check(options):
    yield [PYTHON, "-m", "flowrecon", "check", "--device", "cuda"]
    demo = ["demo", "--device", "cuda", "--force", "-o", WORK / "demo.png"]
    yield ["env", "FLOWRECON_BACKEND=native", PYTHON, "-m", "flowrecon", *demo, *options.quick]


def tests(options):
    workers = ["-n", str(min(int(CORES), 8))] if find_spec("xdist") and not options.quick else []
    which = ["tests/tools/test_gpu.py"] if options.quick else []
    yield ["env", "OMP_NUM_THREADS=1", *PYTEST, *workers, "-k", "cuda or gpu", *which]


def sanitizer(options):
    # Without its cache, torch gives each tensor bounds of its own.
    settings = ["PYTORCH_NO_CUDA_MEMORY_CACHING=1", f"FLOWRECON_SEEDS={1 if options.quick else 10}"]
    watch = [need("compute-sanitizer"), "--error-exitcode", "1", "--kernel-name", "kns=run_kernel"]
    for tool in ("memcheck", "racecheck"):
        yield ["env", *settings, *watch, "--tool", tool, *PYTEST, "-k", "cuda", *SANITIZED]


def benchmark(options):
    settings = ["--device", "cuda", "--no-compile", "--seconds", "0.5", *options.quick]
    (WORK / "benchmark.json").unlink(missing_ok=True)
    yield [PYTHON, "examples/benchmark.py", *settings, "--output", WORK / "benchmark"]
    yield ["cp", WORK / "benchmark.json", options.out]


def training(options):
    yield [PYTHON, "-m", "tests.gpu.training", *options.quick]


SANITIZED = ["tests/ops/test_twins.py"]
STAGES = {stage.__name__: stage for stage in (build, check, tests, sanitizer, benchmark, training)}


def environment():
    # The variables of the make that called this must not reach those that the stages call.
    variables = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS", "OUT")}
    paths = [str(ROOT), str(WORK / "site"), *filter(None, [variables.get("PYTHONPATH")])]
    return variables | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}


def run_command(command, log, seconds):
    """The exit status, or ``None`` if it ran out of time, in which case its children end too."""
    words = list(map(str, command))
    print(f"$ {shlex.join(words)}", file=log, flush=True)
    streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
    with subprocess.Popen(words, cwd=ROOT, env=environment(), process_group=0, **streams) as child:
        try:
            return child.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


def run_stage(name, options):
    """Whether it passed. Only the sanitizer may be missing, and only if it was not asked for."""
    start, verdict = time.monotonic(), "passed"
    with (options.out / f"{name}.log").open("w") as log:
        try:
            for command in STAGES[name](options):
                status = run_command(command, log, start + options.seconds - time.monotonic())
                if status is None:
                    verdict = "FAILED: out of time"
                    break
                verdict = f"FAILED: exit status {status}" if status else verdict
        except Missing as cause:
            verdict = f"not run: {cause}"
        except OSError as error:
            verdict = f"FAILED: {error}"
        print(verdict, file=log)
    line = f"{name:<10} {time.monotonic() - start:4.0f} s  {verdict}"
    with (options.out / "summary.txt").open("a") as summary:
        print(line, file=summary)
    print(line, flush=True)
    excused = name == "sanitizer" and not options.stages and verdict.startswith("not run")
    return verdict == "passed" or excused


def has_kernels():
    probe = "import flowrecon as fr; fr.use_backend('native'); fr.active_backend('cuda')"
    done = subprocess.run([PYTHON, "-c", probe], cwd=ROOT, env=environment(), capture_output=True)
    return done.returncode == 0


def main(words=None):
    parser = argparse.ArgumentParser("python -m tests.gpu", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}; by default all")
    add("--out", type=Path, default=WORK / "results", help="the folder for the results")
    add("--seconds", type=float, default=420, help="the most that a stage may take")
    add("--quick", action="store_const", const=["--quick"], default=[], help="try the stages only")
    options = parser.parse_args(words)
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {min(unknown)!r}; there are {', '.join(STAGES)}")
    options.out = options.out.resolve()
    for folder in (options.out, WORK):
        folder.mkdir(parents=True, exist_ok=True)
    names = options.stages or list(STAGES)
    if "build" not in names and not has_kernels():
        names = ["build", *names]
    passed = [run_stage(name, options) for name in names]
    print(f"The logs are in {options.out}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
