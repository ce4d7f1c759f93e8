"""Record a release, with that release installed: ``python -m tests.released.record NAME``.

It writes ``NAME.json`` and ``NAME.tar.xz`` beside this file. The tests hold every later version
to every record here, so a record is never rewritten.
"""

import contextlib
import importlib
import json
import os
import pkgutil
import re
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import torch
from torch import nn

import flowrecon as fr
from flowrecon.io.video import video_writer
from tests.released import folders, stored, surface

# Weights that are this much smaller give flows of a fraction of a pixel, as a sane run's are here.
GAIN = 0.3


def check_that_no_class_is_missing(modules):
    """Only a run holds the modules of ``flowrecon.training``, and it stores none of them."""
    names = [found.name for found in pkgutil.walk_packages(fr.__path__, "flowrecon.")]
    defined = {
        thing
        for name in names
        if not name.startswith(("flowrecon.__main__", "flowrecon.training"))
        for thing in vars(importlib.import_module(name)).values()
        if isinstance(thing, type) and issubclass(thing, nn.Module) and thing.__module__ == name
    }
    parts = [part for module in modules.values() for part in module.modules()]
    if missing := defined - {base for part in parts for base in type(part).__mro__}:
        sys.exit(f"Add these to stored.modules: {sorted(map(str, missing))}")


def store_objects():
    modules, values = stored.modules(), stored.values()
    check_that_no_class_is_missing(modules)
    torch.save(modules, "modules.pt")
    torch.save(values, "values.pt")
    torch.save({name: module.state_dict() for name, module in modules.items()}, "state.pt")
    for name in stored.NETWORKS:
        fr.models.save_checkpoint(f"{name}.pt", modules[name], {"step": 7})
    for suffix in stored.FLOW_FORMATS:
        flow, valid = 9 * stored.wave(2, 5, 7).float(), stored.wave(1, 5, 7) > -0.8
        fr.write_flow(f"flow.{suffix}", flow, valid)
    del values["functions"]
    return {
        "modules": {name: stored.numbers(module) for name, module in modules.items()},
        "values": {name: stored.digest(value) for name, value in values.items()},
        "flows": {p.name: stored.digest(fr.read_flow(p)) for p in sorted(Path().glob("flow.*"))},
    }


def store_programs():
    numbers = {}
    for name, module in stored.programs().items():
        inputs = stored.program_inputs(name)
        program = torch.export.export(module, inputs)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the folders of whoever records
        torch.export.save(program, f"{name}.pt2")
        with torch.no_grad():
            numbers[name] = stored.digest(module(*inputs))
    return numbers


def store_sources():
    """Waves that move right by half a pixel a frame, and a network to start from."""
    channel, y, x = torch.meshgrid(*map(torch.arange, (3, 48, 64)), indexing="ij")
    Path("frames").mkdir()
    with video_writer("video.mp4", 25) as write:
        for index in range(folders.PAIRS + 1):
            frame = 0.5 + 0.4 * ((x - index / 2) * torch.pi / 8 + channel).sin() * (y / 3).cos()
            fr.write_image(f"frames/{index}.png", frame)
            write(frame)
    start = fr.models.RAFT("small", iterations=2)
    fr.models.save_checkpoint("start.pt", stored.with_made_up_weights(start, GAIN))


@contextlib.contextmanager
def made_up_training(stop):
    """Formulas replace the first weights and all that a step learns. Step ``stop`` is cut off."""
    build, learn, taken = fr.models.PWCNet.__init__, torch.optim.Adam.step, []

    def build_made_up(network, *arguments, **options):
        build(network, *arguments, **options)
        stored.with_made_up_weights(network, GAIN)

    @torch.no_grad()
    def step(optimizer):
        if len(taken) == stop:
            raise KeyboardInterrupt
        weights = optimizer.param_groups[0]["params"]
        before = [weight.clone() for weight in weights]
        taken.append(learn(optimizer))
        for index, (weight, old) in enumerate(zip(weights, before, strict=True)):
            weight.copy_(0.98 * old)
            moments = optimizer.state[weight]
            moments["exp_avg"].copy_(1e-3 * stored.wave(*weight.shape))
            moments["exp_avg_sq"].fill_(1e-4 * (1 + index))

    with (
        mock.patch.object(fr.models.PWCNet, "__init__", build_made_up),
        mock.patch.object(torch.optim.Adam, "step", step),
    ):
        yield


def store_runs():
    numbers = {}
    for name, (_, _, taken) in folders.RUNS.items():
        with made_up_training(taken):
            folders.flowrecon(folders.train(name), 0 if taken == folders.STEPS else 130)
        if Path("runs", name, "best.pt").exists():
            numbers[name] = folders.applied(name)
    # These pictures are large, and no command reads them.
    for path in Path("runs").glob("*/curve.png"):
        path.unlink()
    return numbers


def store_flows():
    """Neither tar nor git keeps a note where it is, so ``notes/`` has a copy of each."""
    Path("notes").mkdir()
    for name, (command, _) in folders.FLOWS.items():
        line = f"{command} --stop {folders.FLOWS_WRITTEN + 1} -o flows/{name}"
        folders.flowrecon(f"{line}-attribute")
        attributes = {
            flow.name: {key: os.getxattr(flow, key).decode() for key in os.listxattr(flow)}
            for flow in Path(f"flows/{name}-attribute").iterdir()
        }
        Path(f"notes/{name}-attribute.json").write_text(json.dumps(attributes))
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, XDG_CACHE_HOME=cache),
            mock.patch.object(os, "setxattr", side_effect=OSError),
        ):
            folders.flowrecon(f"{line}-cache")
            (notes,) = Path(cache).glob("flowrecon/*.jsonl")
            Path(f"notes/{name}-cache.jsonl").write_bytes(notes.read_bytes())


def main(name):
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with fr.use_backend("native"):
            store_sources()
            numbers = {"runs": store_runs(), "programs": store_programs()}
            store_flows()
            Path("flow.flo").unlink()
            numbers = store_objects() | numbers
        with tarfile.open(here / f"{name}.tar.xz", "x:xz", preset=9) as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)
    record = {"torch": torch.__version__, **surface.whole(), "numbers": numbers}
    # Each innermost list or object goes on one line.
    text = re.sub(
        r'\[[^][{}]*\]|\{\s+"required"[^{}]*\}',
        lambda found: " ".join(found[0].split()),
        json.dumps(record, indent=1),
    )
    (here / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
