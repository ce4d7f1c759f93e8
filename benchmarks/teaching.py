"""Train one network with each recipe, and score it on scenes that it never saw.

    python -m benchmarks.teaching -o study
    python -m benchmarks.teaching -o study --rows uflow default --seeds 0
    python -m benchmarks.teaching -o sintel --sintel ROOT --device cuda --crop 368 496

It prints the mean end-point errors as a Markdown table. Repeat the command to resume it. Several
commands may work in one folder at once, on different rows or seeds. DIS needs OpenCV.
"""

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest import mock

import torch

import flowrecon as fr
from flowrecon.datasets import Rendered, Sintel
from flowrecon.models.runs.folder import LAST
from flowrecon.objective import Photometric
from flowrecon.training.labels import label_of

from . import flow_peers
from .study import Estimator, logged_seconds, markdown, remembered, zero_flow

# By test set, the mean error on each of REGIONS.
Errors = dict[str, list[float]]

REGIONS = "All", "Visible", "Hidden", "Out of frame"
_FRAMES_OF_A_SCENE = 4
# On rendered scenes, this weight gives L1 the gradient of census for flows that are 0.5 to 1 px
# off. So the two are balanced alike against the other terms.
_L1 = partial(Photometric, 35.0, penalty=fr.L1())
_L1_TERMS = {"census": _L1(full_size=True), "coarse": _L1(levels=(0.0, 0.25), decay=0.8)}
_library = partial(fr.UnsupervisedLoss.from_recipe, "default")


def _evenly_weighted(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    label = label_of(first, second)
    label[2] = 1
    return label


def _replacing(replaced: Mapping[str, Any], **arguments: Any) -> dict[str, Any]:
    """A row that replaces names in `flowrecon.training`, which a new worker would not see."""
    return {"replaced": replaced, "workers": 0, **arguments}


# The arguments of `fr.train` for each row. They overrule those of the command line.
ROWS: dict[str, dict[str, Any]] = {
    "deepethogram": {"recipe": "deepethogram"},
    "unflow": {"recipe": "unflow-kitti"},
    "arflow": {"recipe": "arflow-sintel"},
    "uflow": {"recipe": "uflow-sintel"},
    "smurf": {"recipe": "smurf-sintel"},
    # UFlow's own loss scores only the finest level, which leaves LKNet's others without a guide.
    "uflow-all-levels": {
        "recipe": "uflow-sintel",
        "loss": fr.UnsupervisedLoss.from_recipe("uflow-sintel", terms={"census": {"decay": 0.8}}),
    },
    # The default, and then without each ingredient.
    "default": {},
    "default-no-pasting": _replacing({"labelled_crops._PASTED": 0}),
    "default-no-shifts": _replacing({"labelled_crops._SHIFTED": 0, "labelled_crops._SHRUNK": 0}),
    "default-no-weights": _replacing({"labels.label_of": _evenly_weighted}),
    "default-no-muon": _replacing({"loop.Muon": torch.optim.Adam}, rate=0.003),
    # The library's default loss with its teacher, and then without each ingredient.
    "library": {"loss": _library()},
    "library-l1": {"loss": _library(terms=_L1_TERMS)},
    "library-no-mask": {"loss": _library(masking={"occlusion": None})},
    # A given loss replaces the recipe's, so only the teacher is left, and this recipe has none.
    "library-no-teacher": {"loss": _library(), "recipe": "unflow-chairs"},
    "library-no-smoothness": {"loss": _library(terms={"smooth": None})},
}
PEERS: dict[str, Estimator] = {
    "Zero flow": zero_flow,
    "DIS": flow_peers.in_one_call(flow_peers.dis),
    "fit_flow": fr.fit_flow,
}


class Data(NamedTuple):
    """The pictures to learn from, the pairs to score on, and the settings that decide them."""

    source: Path
    tests: Mapping[str, Rendered | Sintel]
    settings: dict[str, Any]


def rendered_data(folder: Path, size: tuple[int, int], scenes: int, tests: int) -> Data:
    """Write the scenes that are not yet there. The scenes to score on have another seed."""
    training = Rendered(scenes, size, length=_FRAMES_OF_A_SCENE, seed=0)
    folder = folder / f"scenes-{scenes}-{size[0]}x{size[1]}"
    for scene in range(scenes):
        paths = [folder / f"{scene:04}" / f"{time}.png" for time in range(_FRAMES_OF_A_SCENE)]
        if not paths[-1].exists():
            paths[0].parent.mkdir(parents=True, exist_ok=True)
            for path, frame in zip(paths, training.scene(scene).frames, strict=True):
                fr.write_image(path, frame)
    unseen = {"Rendered scenes": Rendered(tests, size, seed=1)}
    return Data(folder / "*" / "*.png", unseen, {"size": size, "scenes": scenes, "tests": tests})


def sintel_data(root: Path) -> Data:
    """Learn from the test split, so that the training split, which has the truth, is unseen."""
    tests = {f"Sintel {name}": Sintel(root, "training", passes=name) for name in ("clean", "final")}
    return Data(root / "test", tests, {"sintel": root.resolve()})


def errors_of(estimator: Estimator, data: Data) -> Errors:
    """Each mean is over the pixels of all pairs, and is NaN if there are none."""
    errors = {}
    for name, pairs in data.tests.items():
        totals, counts = torch.zeros(2, len(REGIONS), dtype=torch.float64)
        for index in range(len(pairs)):
            clip, truth, valid, lost, pair_name = pairs[index]
            if truth is None or valid is None or lost is None:
                raise ValueError(f"{pair_name} lacks its true flow or its occlusions.")
            # OpenCV takes bytes, so every method gets frames of 8 bits.
            first, second = ((clip * 255).round() / 255).unbind(1)
            error = (estimator(first, second) - truth).norm(dim=0).double()
            inside = fr.in_frame(truth[None])[0]
            masks = valid & torch.cat((valid, ~lost & inside, lost & inside, ~inside))
            totals += error.where(masks, 0).sum((1, 2))
            counts += masks.sum((1, 2))
        errors[name] = (totals / counts).tolist()
    return errors


def run(folder: Path, arguments: Mapping[str, Any], data: Data, device: str) -> dict[str, Any]:
    """Train to the end, and give the run's ``minutes`` and, unless it diverged, its ``errors``.

    The last weights are scored. The best ones would add the validation's own luck to a comparison.
    """
    options = dict(arguments)
    say, errors = partial(print, f"{folder.name}:", file=sys.stderr), None
    try:
        with ExitStack() as stack:
            for name, value in options.pop("replaced", {}).items():
                stack.enter_context(mock.patch(f"flowrecon.training.{name}", value))
            fr.train(options.pop("network"), data.source, folder, device=device, say=say, **options)
    except ValueError as error:
        if "diverged" not in str(error):
            raise
        say(error)
    else:
        network = fr.models.load(folder / LAST).to(device)
        errors = errors_of(partial(fr.models.estimate_flow, network), data)
    return {"errors": errors, "minutes": logged_seconds(folder) / 60}


def table(test: str, peers: Mapping[str, Errors], runs: Mapping[str, list[dict[str, Any]]]) -> str:
    """A cell has the mean over the seeds, and half of their range."""
    rows = [[name, *(_cell([x]) for x in errors[test]), ""] for name, errors in peers.items()]
    for name, results in runs.items():
        sound = [result for result in results if result["errors"]]
        if diverged := len(results) - len(sound):
            name += f" ({diverged} of {len(results)} diverged)"
        cells = [_cell([r["errors"][test][i] for r in sound]) for i in range(len(REGIONS))]
        rows.append([name, *cells, f"{fmean(r['minutes'] for r in sound or results):.1f}"])
    return markdown([test, *(f"{region}, px" for region in REGIONS), "Minutes"], rows)


def _cell(values: Sequence[float]) -> str:
    if not values or math.isnan(mean := fmean(values)):
        return ""
    return f"{mean:.3f}" + f" ± {(max(values) - min(values)) / 2:.3f}" * (len(values) > 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, sides = parser.add_argument, ("HEIGHT", "WIDTH")
    add("-o", "--output", type=Path, required=True, help="The folder of the scenes and the runs.")
    add("--rows", nargs="*", choices=ROWS, default=list(ROWS), metavar="ROW", help="%(choices)s")
    add("--seeds", nargs="+", type=int, default=[0, 1], help="Those of training (%(default)s).")
    add("--network", default="lknet", help="That of every row (%(default)s).")
    add("--steps", type=int, default=600, help="Those of each run (%(default)s).")
    add("--batch", type=int, default=2, help="The pairs of a step (%(default)s).")
    add("--crop", nargs=2, type=int, default=(96, 128), metavar=sides, help="%(default)s")
    add("--rate", type=float, help="By default the network's.")
    add("--size", nargs=2, type=int, default=(192, 256), metavar=sides, help="%(default)s")
    add("--scenes", type=int, default=200, help="How many to learn from (%(default)s).")
    add("--tests", type=int, default=100, help="How many to score on (%(default)s).")
    add("--sintel", type=Path, metavar="ROOT", help="Take Sintel in place of rendered scenes.")
    add("--device", default="cpu", help="Where to train (%(default)s).")
    return parser


def main(words: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(words)
    output: Path = options.output
    if options.sintel:
        data = sintel_data(options.sintel)
    else:
        data = rendered_data(output, tuple(options.size), options.scenes, options.tests)
    peers = {
        name: remembered(output / f"{name}.json", data.settings, partial(errors_of, peer, data))
        for name, peer in PEERS.items()
    }
    common = {key: getattr(options, key) for key in ("network", "steps", "batch", "crop", "rate")}
    runs: dict[str, list[dict[str, Any]]] = {row: [] for row in options.rows}
    # Every row gets its first seed before any gets its second.
    for seed in dict.fromkeys(options.seeds):
        for row, results in runs.items():
            arguments, name = common | {"seed": seed} | ROWS[row], f"{row}-{seed}"
            train = partial(run, output / name, arguments, data, options.device)
            settings = arguments | data.settings | {"replaced": list(arguments.get("replaced", ()))}
            results.append(remembered(output / f"{name}.json", settings, train))
    print("\n\n".join(table(test, peers, runs) for test in data.tests))


if __name__ == "__main__":
    main()
