"""Record a release, with that release installed: ``python -m tests.released.record NAME``.

It writes ``NAME.json`` and ``NAME.tar.xz`` beside this file. The tests hold every later version
to every record here, so a record is never rewritten.
"""

import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import torch

import flowrecon as fr
from tests.examples import scripts
from tests.released import stored, surface


def interrupt_a_run(folder):
    """Stop after the first checkpoint, with made-up numbers in place of all that was learnt."""
    save = fr.models.save_checkpoint

    def save_and_stop(path, model, state):
        for moments in state["optimizer"]["state"].values():
            moments["exp_avg"].copy_(1e-3 * stored.wave(*moments["exp_avg"].shape))
            moments["exp_avg_sq"].fill_(1e-4)
        save(path, stored.with_made_up_weights(model), state)
        raise KeyboardInterrupt

    with mock.patch.object(fr.models, "save_checkpoint", save_and_stop):
        scripts.run("train_pwcnet", *stored.RUN, "--out", folder, fails=True)
    for picture in folder.glob("*.jpg"):
        picture.unlink()


def store(folder):
    modules, values = stored.modules(), stored.values()
    torch.save(modules, folder / "modules.pt")
    torch.save(values, folder / "values.pt")
    torch.save({name: module.state_dict() for name, module in modules.items()}, folder / "state.pt")
    for size in ("small", "paper"):
        fr.models.save_checkpoint(folder / f"{size}.pt", modules[size], {"step": 7})
    for suffix in stored.FLOW_FORMATS:
        flow, valid = 9 * stored.wave(2, 5, 7).float(), stored.wave(1, 5, 7) > -0.8
        fr.write_flow(folder / f"flow.{suffix}", flow, valid)
    interrupt_a_run(folder / "run")
    del values["functions"]
    return {
        "modules": {name: stored.numbers(module) for name, module in modules.items()},
        "values": {name: stored.digest(value) for name, value in values.items()},
        "flows": {p.name: stored.digest(fr.read_flow(p)) for p in sorted(folder.glob("flow.*"))},
    }


def main(name):
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        numbers = store(folder)
        with tarfile.open(here / f"{name}.tar.xz", "x:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)
        scripts.run("train_pwcnet", *stored.RUN, "--out", folder / "run")
        log = fr.models.load_checkpoint(folder / "run" / "checkpoint.pt")[1]["log"]
    record = {**surface.whole(), "numbers": {**numbers, "run": [row["loss"] for row in log]}}
    # Each innermost list or object goes on one line.
    text = re.sub(
        r'\[[^][{}]*\]|\{\s+"required"[^{}]*\}',
        lambda found: " ".join(found[0].split()),
        json.dumps(record, indent=1),
    )
    (here / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
