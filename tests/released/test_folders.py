"""The folders that a release's commands left go on from where they stopped."""

import copy
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from tests.released import folders, stored
from tests.released.folders import FLOWS, RUNS, STEPS, flowrecon
from tests.released.records import holding

pytestmark = holding("runs")


def runs(ending):
    return pytest.mark.parametrize("name", [name for name in RUNS if name.endswith(ending)])


@pytest.fixture(autouse=True)
def _in_a_copy(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("frames", "flows", "runs"):
        shutil.copytree(files / name, name)
    for name in ("video.mp4", "start.pt"):
        shutil.copy(files / name, name)


def steps_of(work):
    """Before each step that ``work`` takes, the weights and the optimizer's state for each."""
    steps = []

    def note(optimizer):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        states = [optimizer.state.get(weight, {}) for weight in weights]
        steps.append(copy.deepcopy(([weight.detach() for weight in weights], states)))

    with folders.before_each_step(note):
        work()
    return steps


def assert_begins_with(step, checkpoint):
    """The expected values are read from the old file without flowrecon."""
    contents = torch.load(checkpoint)
    moments = list(contents["extra"]["optimizer"]["state"].values())
    expected = list(contents["weights"].values()), moments
    torch.testing.assert_close(step, expected, rtol=0, atol=0)


def assert_log_goes_on(name, old, last):
    new = folders.log(name)
    assert [{key: row[key] for key in was} for row, was in zip(new, old, strict=False)] == old
    assert len(new) > len(old) and new[-1]["step"] == last
    assert new[-1].keys() - old[-1].keys() <= {"score", "spread", "reconstruction", "inconsistency"}


@runs("-unfinished")
@pytest.mark.parametrize("options", ["repeated", "left out"])
def test_an_unfinished_run_goes_on_with_all_that_it_had(files, name, options):
    source, _, taken = RUNS[name]
    command = folders.train(name) if options == "repeated" else f"train {source} -o runs/{name}"
    old = folders.log(name)
    steps = steps_of(lambda: flowrecon(command))
    assert len(steps) == STEPS - taken
    assert_begins_with(steps[0], files / "runs" / name / "checkpoint.pt")
    assert_log_goes_on(name, old, STEPS)
    assert [row["step"] for row in folders.log(name) if row["step"]] == [2, 4, 6]

    # The new checkpoint still has the old plan.
    assert steps_of(lambda: flowrecon(folders.train(name))) == []
    assert "seed" in flowrecon(f"{folders.train(name)} --seed 4", 1)


@runs("-begun")
def test_a_run_that_stopped_before_its_first_step_takes_them_all(name):
    steps = steps_of(lambda: flowrecon(folders.train(name)))
    assert len(steps) == STEPS
    assert folders.log(name)[-1]["step"] == STEPS
    if name.startswith("tuned"):
        start = list(torch.load("start.pt")["weights"].values())
        torch.testing.assert_close(steps[0][0], start, rtol=0, atol=0)


@runs("-finished")
def test_a_finished_run_stays_as_it_is(release, name):
    old = folders.log(name)
    assert steps_of(lambda: flowrecon(folders.train(name))) == []
    assert folders.log(name) == old
    assert folders.applied(name) == pytest.approx(release["numbers"]["runs"][name], rel=1e-4)


@runs("-finished")
def test_a_new_run_starts_from_the_best_weights_of_an_old_one(name):
    command = f"train frames -o next --init runs/{name} --steps 1 --batch 1 --crop 32 48"
    ((weights, _),) = steps_of(lambda: flowrecon(f"{command} --rate 1e-5"))
    best = list(torch.load(f"runs/{name}/best.pt")["weights"].values())
    torch.testing.assert_close(weights, best, rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in RUNS if name != "new-begun"])
def test_apply_gives_the_recorded_flow(release, name):
    assert folders.applied(name) == pytest.approx(release["numbers"]["runs"][name], rel=1e-4)


def test_an_unfinished_run_of_the_example_goes_on_with_all_that_it_had(files):
    old = folders.log("example")
    steps = steps_of(lambda: folders.take_over("runs/example"))
    assert len(steps) == 2
    assert_begins_with(steps[0], files / "runs" / "example" / "checkpoint.pt")
    assert_log_goes_on("example", old, 3)
    assert steps_of(lambda: folders.take_over("runs/example")) == []
    assert "other frames" in flowrecon("train frames -o runs/example", 1)


def test_a_finished_run_of_the_example_stays_as_it_is_and_is_applied():
    contents = torch.load(path := Path("runs/example/checkpoint.pt"))
    contents["extra"]["plan"]["steps"] = contents["extra"]["step"]
    torch.save(contents, path)
    before = path.read_bytes()
    assert "already ended" in folders.take_over("runs/example")
    assert path.read_bytes() == before
    frames = fr.read_frames("frames", stop=2)
    expected = fr.models.estimate_flow(fr.models.load_checkpoint(path)[0], *frames)
    assert folders.applied("example") == pytest.approx(stored.digest(expected), rel=1e-4)


def restore_notes(files, folder):
    """Put them where the release had put them."""
    if folder.name.endswith("attribute"):
        notes = json.loads((files / "notes" / f"{folder.name}.json").read_text())
        try:
            for flow, attributes in notes.items():
                for key, value in attributes.items():
                    os.setxattr(folder / flow, key, value.encode())
        except (AttributeError, OSError) as error:
            pytest.skip(f"this system keeps no extended attributes: {error}")
    else:
        name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:20]
        Path("cache/flowrecon").mkdir(parents=True)
        shutil.copy(files / "notes" / f"{folder.name}.jsonl", f"cache/flowrecon/{name}.jsonl")


def flows_in(folder):
    """A file that is written anew is another file, even if its bytes are the same."""
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.glob("*.flo")}


@pytest.mark.parametrize("notes", folders.NOTES)
@pytest.mark.parametrize("name", FLOWS)
def test_a_folder_of_flows_resumes_under_its_own_command_alone(files, name, notes):
    folder, (command, others) = Path(f"flows/{name}-{notes}"), FLOWS[name]
    restore_notes(files, folder)
    old, stop = flows_in(folder), f"--stop {folders.FLOWS_WRITTEN + 2}"
    assert len(old) == folders.FLOWS_WRITTEN
    for other in others:
        assert "--resume" in flowrecon(f"{other} -o {folder} {stop} --resume", 1)
        assert flows_in(folder) == old

    said = flowrecon(f"{command} -o {folder} {stop} --resume")
    assert "as for its stored results" in said
    assert old.items() < flows_in(folder).items()
    shutil.copytree(folder, "copy", copy_function=shutil.copyfile)  # which loses the notes
    assert "0 files" in flowrecon(f"{command} -o copy {stop} --resume")
    (added,) = flows_in(folder).keys() - old.keys()
    # It goes on as it began: with the model of objects, or with the network's own flow.
    if name == "fit":
        flowrecon(f"{command} -o whole {stop} --motion objects")
        expected = fr.read_flow(f"whole/{added}")[0]
    else:
        frames = fr.read_frames("video.mp4", start=len(old), stop=len(old) + 2)
        expected = fr.models.estimate_flow(fr.models.load("start.pt"), *frames)
    assert added == f"{len(old):06}.flo"
    torch.testing.assert_close(fr.read_flow(folder / added)[0], expected)
