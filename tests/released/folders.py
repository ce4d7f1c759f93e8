"""The commands whose folders are recorded. They run in a folder that has these sources."""

import csv
import shlex
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner
from torch.optim import optimizer as optimizers

import flowrecon as fr
from flowrecon.cli import main
from tests.examples.scripts import load
from tests.released import stored

PAIRS = 13
STEPS = 6
_PLAN = f"--steps {STEPS} --every 2 --batch 2 --crop 32 48 --rate 1e-5 --seed 3"

# Each run's source, its options, and the number of steps that it had taken when it stopped.
RUNS = {
    "new-begun": ("frames", _PLAN, 0),
    "new-unfinished": ("frames", _PLAN, 4),
    "new-finished": ("frames", _PLAN, STEPS),
    "video-unfinished": ("video.mp4", f"{_PLAN} --recipe uflow-sintel", 2),
    "tuned-begun": ("frames", f"{_PLAN} --init start.pt", 0),
    "tuned-unfinished": ("frames", f"{_PLAN} --init start.pt --anchor 0.25", 4),
    "tuned-finished": ("frames", f"{_PLAN} --init start.pt", STEPS),
}

# Each folder's command, and commands that would give other flows.
FLOWS = {
    "fit": (
        "fit frames --smoothness 2",
        ["fit frames", "fit video.mp4 --smoothness 2", "apply start.pt frames"],
    ),
    "apply": (
        "apply start.pt video.mp4",
        ["apply runs/new-finished video.mp4", "apply start.pt video.mp4 --refine"],
    ),
}
# Where a note says what each flow was made from: on the flow's file, or in the user's cache.
NOTES = ["attribute", "cache"]
FLOWS_WRITTEN = 2


def flowrecon(line, status=0):
    """What the command prints."""
    words = [*shlex.split(line), "--device", "cpu"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def train(name):
    source, options, _ = RUNS[name]
    return f"train {source} -o runs/{name} {options}"


def take_over(folder):
    """Go on with a run of the training script on its built-in pair, as the changelog says."""
    for name, frame in zip("ab", load("frame_pairs").built_in_pair()[:2], strict=True):
        fr.write_image(f"{name}.png", frame)
    return flowrecon(f"train a.png b.png -o {folder} --every 1")


def applied(name):
    """The numbers of the flow that ``apply`` finds with a run."""
    flowrecon(f"apply runs/{name} frames/0.png frames/1.png -o flow.flo --force")
    return stored.digest(fr.read_flow("flow.flo")[0])


def log(name):
    with Path("runs", name, "log.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


@contextmanager
def before_each_step(hook):
    """Call ``hook`` with the optimizer, whichever it is."""
    with optimizers.register_optimizer_step_pre_hook(lambda optimizer, *_: hook(optimizer)):
        yield
