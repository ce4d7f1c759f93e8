"""fr.evaluate gives what flowrecon eval gives for the same flows in files."""

import json
import weakref
from pathlib import Path

import pytest
import torch
from torch.utils.data import Subset

import flowrecon as fr
from flowrecon import datasets
from tests.cli.conftest import _in_empty_folder, run  # noqa: F401
from tests.datasets import trees
from tests.motion.stand_in import fit_with

# ruff: noqa: F811 (the fixtures)

ROOT = Path("set")


def off_by_3_4(first, second):
    """The truth of `trees`, plus (3, 4)."""
    vector = (255 * torch.stack((first[0, 0, 0], second[0, 0, 0]))).round() + torch.tensor([3, 4])
    return vector.view(2, 1, 1).expand(2, *first.shape[1:])


def uneven(first, second):
    flow = off_by_3_4(first, second)
    return flow * (1 + 0.2 * torch.arange(flow.numel()).view_as(flow).sin())


def chairs_with_splits(root):
    (trees.chairs(root) / "FlyingChairs_train_val.txt").write_text("1\n2\n1\n")


@pytest.mark.parametrize(
    ("build", "below", "make"),
    [
        (trees.sintel, "", datasets.Sintel),
        (trees.sintel, "training/final", datasets.Sintel),
        (trees.sintel, "training/final/alley_1", datasets.Sintel),
        (trees.kitti, "", datasets.KITTI),
        (lambda root: trees.kitti(root, 2012, (9, 10, 11)), "", datasets.KITTI),
        (trees.chairs, "", datasets.Chairs),
        (chairs_with_splits, "", None),
        (trees.things, "", lambda r: datasets.Things(r, cameras=("left", "right"), backward=True)),
        (trees.things_subset, "", datasets.Things),
        (trees.middlebury, "", datasets.Middlebury),
        (trees.hd1k, "", datasets.HD1K),
        (trees.spring, "", lambda r: datasets.Spring(r, cameras=("left", "right"), backward=True)),
    ],
)
def test_it_agrees_exactly_with_the_commands(run, monkeypatch, build, below, make):
    fit_with(lambda a, b: uneven(a[0], b[0])[None], monkeypatch.setattr)
    build(ROOT)
    run(f"fit {ROOT / below} -o out")
    expected = json.loads(run(f"eval out {ROOT / below} --json").stdout)["benchmark"]
    assert fr.evaluate(None, ROOT / below) == expected
    assert make is None or fr.evaluate(uneven, make(ROOT / below)) == expected
    errors = [part["epe"] for part in fr.evaluate(off_by_3_4, str(ROOT / below)).values()]
    assert errors == [5] * len(expected)


def test_a_network_scores_as_its_files_do_and_is_left_as_it_was(run):
    network = fr.models.PWCNet("small")
    torch.nn.init.normal_(network.decoder.head.weight, std=0.1)
    fr.models.save_checkpoint("net.pt", network)
    run(f"apply net.pt {trees.kitti(ROOT)} -o out --device cpu")
    expected = json.loads(run("eval out set --json").stdout)["benchmark"]
    assert fr.evaluate(network, datasets.KITTI(ROOT)) == expected and network.training


def test_an_estimator_gets_its_batches_and_no_flow_is_kept():
    class Batched(fr.motion.Estimator):
        batch = 2

        def __call__(self, clips):
            assert sum(flow() is not None for flow in made) <= 1
            sizes.append(len(clips))
            flows = torch.stack([off_by_3_4(*clip.unbind(1)) for clip in clips])
            made.append(weakref.ref(flows))
            return flows

    made, sizes = [], []
    scores = fr.evaluate(Batched(), trees.sintel(ROOT))
    assert sizes == [2, 2, 2] and scores["final"]["epe"] == scores["clean"]["epe"] == 5


def test_a_subset_and_a_partial_truth_score_only_their_pairs():
    final = datasets.Sintel(trees.sintel(ROOT), passes="final")
    scores = fr.evaluate(lambda a, b: torch.zeros(2, 4, 6), Subset(final, [2]))
    assert list(scores) == ["final"] and scores["final"]["pairs"] == 1
    assert scores["final"]["epe"] == pytest.approx((21**2 + 22**2) ** 0.5)
    Path("set/training/flow/alley_1/frame_0001.flo").unlink()
    with pytest.warns(UserWarning, match="lack of a truth: .*frame_0001"):
        scores = fr.evaluate(off_by_3_4, final)
    assert (scores["final"]["pairs"], scores["final"]["epe"]) == (2, 5)


def test_no_frame_of_a_pair_without_a_truth_is_decoded():
    final = datasets.Sintel(trees.sintel(ROOT), passes="final")
    Path("set/training/flow/alley_1/frame_0002.flo").unlink()
    Path("set/training/final/alley_1/frame_0003.png").write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="lack of a truth"):
        assert fr.evaluate(off_by_3_4, final)["final"]["pairs"] == 2


def test_mistakes_are_named():
    trees.sintel(ROOT)
    for estimator, dataset, error, cause in [
        (None, datasets.Sintel(ROOT, "test"), ValueError, "no true flows"),
        (None, ".", ValueError, "set holds Sintel"),
        (None, "missing", FileNotFoundError, "missing"),
        (None, datasets.Recordings(ROOT), TypeError, "standard data set"),
        ("raft-small", ROOT, TypeError, "estimator must be"),
        (lambda a, b: a, ROOT, ValueError, "flow of shape"),
        (lambda a, b: a[:2] * torch.nan, ROOT, ValueError, "alley_1/frame_0001 is unknown.*NaN"),
    ]:
        with pytest.raises(error, match=cause):
            fr.evaluate(estimator, dataset)
